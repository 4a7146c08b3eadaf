"""Training examples. Slot j of step s takes its image and its augmentation from (seed, s, j) alone."""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch
from detectron2.structures import Boxes
from torch import Tensor

from unidist.console import log
from unidist.data.images.cache import ImageCache
from unidist.data.images.decoding import UndecodableError, decode_image
from unidist.data.masks import encode_given
from unidist.data.table import Annotations, Floats, Indices, run_starts
from unidist.errors import InputError
from unidist.models.cascade_rcnn.heads import IGNORED, NEGATIVE, POSITIVE
from unidist.models.cascade_rcnn.model import Example
from unidist.models.pixels import resized_masks, resized_pixels, resized_size
from unidist.training.recipe import Recipe
from unidist.training.sampling import Sampler, image_weights

_SMALLEST_SCALE = 0.8  # 640 of 800
_DRAWS_PER_SLOT = 20
_DRAWS_TO_MATCH = 200
_READ_AHEAD = 16  # images
_PADDED_TO = 32  # pixels


@dataclass(frozen=True)
class TrainingSet:
    """One data set, ready to draw from. Its arrays are shared by the workers of a node."""

    name: str
    annotations: Annotations  # boxes sorted by image, without crowds; masks, if wanted, as compressed run lengths
    first_box: Indices
    weights: Floats
    columns: Indices  # the model's class for each label
    ancestors: Sequence[Sequence[int]] = ()  # the model's classes above each label
    share: float = 1  # of the draws, against the other data sets
    validation: Annotations | None = None

    @classmethod
    def of(
        cls, annotations: Annotations, columns: Sequence[int], *, class_aware: bool, masks: bool = False
    ) -> "TrainingSet":
        boxes = replace(
            annotations.boxes, mask=encode_given(annotations) if masks else pa.nulls(len(annotations.boxes))
        )
        rows = np.flatnonzero(~boxes.crowd)
        if not len(rows):
            raise InputError(f"{annotations.source}: this training split has no boxes. Check the annotations.")
        boxes, count = boxes.take(rows[np.argsort(boxes.image[rows], kind="stable")]), len(annotations.images)
        weights = image_weights(boxes, count, class_aware=class_aware)
        name, sorted_annotations = annotations.labels[0].dataset, replace(annotations, boxes=boxes, verified=None)
        return cls(name, sorted_annotations, run_starts(boxes.image, count), weights, np.array(columns))

    def rules(self, classes: int, recipe: Recipe) -> Tensor:
        """(C + 1, C): what a region of each class, and last of the background, is for each class's classifier."""
        rules = torch.full((classes + 1, classes), IGNORED if recipe.ignore_unlabelled else NEGATIVE, dtype=torch.int8)
        rules[:, self.columns.tolist()] = NEGATIVE
        for own, above in zip(self.columns.tolist(), self.ancestors if recipe.hierarchy_loss else (), strict=False):
            rules[list(above), own] = IGNORED  # An animal may well be a cat.
            rules[own, list(above)] = POSITIVE
        return rules.fill_diagonal_(POSITIVE)


@dataclass(frozen=True)
class Loading:
    """Settings that change no weight."""

    cache_bytes: int = 0
    most_skipped: int = 100


class ExampleLoader:
    def __init__(
        self,
        sets: Sequence[TrainingSet],
        classes: int,
        recipe: Recipe,
        loading: Loading = Loading(),
        device: str = "cpu",
    ) -> None:
        self._sets, self._recipe, self._most_skipped = sets, recipe, loading.most_skipped
        self._sampler = Sampler([own.weights for own in sets], [own.share for own in sets])
        self._rules = [own.rules(classes, recipe).to(device) for own in sets]
        self._cache = ImageCache(loading.cache_bytes)
        self.skipped: set[tuple[int, int]] = set()
        self.seconds_waited = 0.0

    def at(self, step: int, slot: int) -> Example:
        """An image that cannot be decoded gives way to the slot's next draw, so workers stay in step."""
        random = self._random(step, slot)
        for _ in range(_DRAWS_PER_SLOT):
            drawn = self._draw(step, slot, random)
            try:
                return self._augmented(*drawn, random)
            except UndecodableError as error:
                last = error
                if drawn not in self.skipped:
                    self.skipped.add(drawn)
                    log.warning("%s, and is skipped.", error)
                if len(self.skipped) > self._most_skipped:
                    raise InputError(
                        f"{error}. That makes more than {self._most_skipped}. `unidist check` lists them: mend them, "
                        "or raise train.most_skipped."
                    ) from error
        raise InputError(f"{last}, nor could the {_DRAWS_PER_SLOT - 1} drawn before it. Check the images.")

    def micro_batches(self, step: int) -> list[list[int]]:
        """A step's slots, grouped by shape: a micro-batch is padded to its largest width and height."""
        slots = sorted(range(self._recipe.batch), key=lambda slot: self._shape(step, slot))
        return [[slots[place] for place in places] for places in self._recipe.micro_batches]

    def stream(self, places: Iterable[tuple[int, int]]) -> Iterator[Example]:
        """Yield the example of each (step, slot), loading ahead in threads."""
        pending: deque[Future[Example]] = deque()
        with ThreadPoolExecutor(4) as pool:
            for place in places:
                pending.append(pool.submit(self.at, *place))
                if len(pending) > _READ_AHEAD:
                    yield self._awaited(pending.popleft())
            while pending:
                yield self._awaited(pending.popleft())

    def _random(self, step: int, slot: int) -> np.random.Generator:
        return np.random.default_rng([self._recipe.seed, step, slot])

    def _draw(self, step: int, slot: int, random: np.random.Generator) -> tuple[int, int]:
        """A wide and a tall image together would be a third padding. So in each run of `micro_batch` slots, the
        others draw until they match the first, which leaves every image's chance as it was.
        """
        drawn, first = self._sampler.draw(random), slot - slot % self._recipe.micro_batch
        if slot != first:
            wanted = self._is_tall(self._sampler.draw(self._random(step, first)))
            for _ in range(_DRAWS_TO_MATCH):
                if self._is_tall(drawn) == wanted:
                    break
                drawn = self._sampler.draw(random)
        return drawn

    def _size(self, drawn: tuple[int, int]) -> tuple[int, int]:
        return self._sets[drawn[0]].annotations.images.size[drawn[1]].clip(min=1).tolist()

    def _is_tall(self, drawn: tuple[int, int]) -> bool:
        width, height = self._size(drawn)
        return height > width

    def _shape(self, step: int, slot: int) -> tuple[bool, int]:
        """Whether a slot's first draw is tall, and its padded area. No image is read for that."""
        drawn = self._draw(step, slot, random := self._random(step, slot))
        size = resized_size(self._size(drawn), self._recipe.architecture.image_size, self._share(random))
        return self._is_tall(drawn), math.prod(math.ceil(side / _PADDED_TO) for side in size)

    def _share(self, random: np.random.Generator) -> float:
        sizes = self._recipe.sizes
        return random.choice(np.linspace(_SMALLEST_SCALE, 1, sizes)) if sizes else random.uniform(_SMALLEST_SCALE, 1)

    def _awaited(self, future: Future[Example]) -> Example:
        start, example = time.monotonic(), future.result()
        self.seconds_waited += time.monotonic() - start
        return example

    def _augmented(self, dataset: int, image: int, random: np.random.Generator) -> Example:
        own = self._sets[dataset]
        annotations, rows = own.annotations, slice(own.first_box[image], own.first_box[image + 1])
        file, size = annotations.image_file(image)
        picture = decode_image(self._cache.read(file, int(annotations.images.bytes[image])), file, size)
        pixels, scale = resized_pixels(picture, self._recipe.architecture.image_size, self._share(random))
        corners = torch.tensor(annotations.boxes.xywh[rows], dtype=torch.float32) * scale
        corners[:, 2:] += corners[:, :2]
        texts = annotations.boxes.mask[rows].to_pylist()
        masks = resized_masks(texts, size, pixels) if any(texts) else None
        if random.random() < 0.5:
            pixels, masks = pixels.flip(2), None if masks is None else masks.flip(2)
            corners[:, [0, 2]] = pixels.shape[2] - corners[:, [2, 0]]
        boxes = Boxes(corners)
        boxes.clip(pixels.shape[1:])
        visible = boxes.nonempty()
        classes = torch.from_numpy(own.columns[annotations.boxes.label[rows]])[visible]
        masks = None if masks is None else masks[visible]
        return Example(
            pixels.contiguous(), boxes.tensor[visible], classes, self._rules[dataset], masks, dataset, str(file)
        )
