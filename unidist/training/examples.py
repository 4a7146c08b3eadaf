"""Training examples. Slot j of step s takes its image and its augmentation from (seed, s, j) alone."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torchvision.ops import box_convert, clip_boxes_to_image

from unidist.console import log
from unidist.data.images.cache import ImageCache
from unidist.data.images.decoding import UndecodableError, decode_image
from unidist.data.masks import encode_given
from unidist.data.table import Annotations, Floats, Indices, run_starts
from unidist.data.targets import NOWHERE, WHERE_VERIFIED, Targets
from unidist.errors import InputError
from unidist.labelspace.scored import ScoredSplit
from unidist.models import FEATURES_SUFFIX
from unidist.models.features import Features, decode_features
from unidist.models.protocol import IGNORED, NEGATIVE, POSITIVE, Example, IgnoredRegions
from unidist.models.transforms import RandomResize, TrainingSample
from unidist.parallel import read_ahead
from unidist.training.recipe import Recipe
from unidist.training.sampling import BACKGROUND_SHARE, Draw, Sampler, image_weights, rarity_weights, with_backgrounds

_DRAWS_PER_SLOT = 20
_DRAWS_TO_MATCH = 200
_MOST_OBJECTS = 500  # of an image, in one step. The others are ignored.
_MIRRORED_SHARE = 0.5  # of the draws
_PADDED_TO = 32  # pixels
_LOADED_AHEAD = 32  # At 100 ms for each request to a store, that is up to 320 images a second.


@dataclass(frozen=True)
class TrainingSet:
    """One data set, ready to draw from. Its arrays are shared by the workers of a node."""

    name: str
    targets: Targets  # boxes sorted by image; masks, if wanted, as compressed run lengths
    first_box: Indices  # the boxes of image i are the rows from first_box[i] up to first_box[i + 1]
    weights: Floats  # how often each image is drawn
    label_weights: Floats  # what an object of each label counts for, if the recipe favours rare ones
    ancestors: Sequence[
        Sequence[int]
    ] = ()  # the model's classes above each label; for a coarse one, above any of its own
    coarse: Sequence[Sequence[int]] = ()  # the sets of classes that the ids after the model's own stand for
    kept: Sequence[int] = ()  # the classes that only a teacher judges. The data set's own objects may be of them.
    share: float = 1  # of the draws, against the other data sets
    mirrored: Annotations | None = None  # the same images, as the stored features of the recipe's second view
    validation: ScoredSplit | None = None

    @classmethod
    def of(
        cls, targets: Targets, *, class_aware: bool, masks: bool = False, background_share: float = BACKGROUND_SHARE
    ) -> "TrainingSet":
        split = targets.annotations
        objects = split.boxes.take(np.flatnonzero(~split.boxes.crowd))
        if not len(objects):
            raise InputError(f"{split.source}: this training split has no boxes. Check the annotations.")
        weights = image_weights(objects, len(split.images), class_aware=class_aware)
        weights = with_backgrounds(weights, targets.backgrounds(), background_share)
        boxes = replace(split.boxes, mask=encode_given(split) if masks else pa.nulls(len(split.boxes)))
        targets = replace(targets, annotations=replace(split, boxes=boxes, verified=None))
        targets = targets.take(np.argsort(boxes.image, kind="stable"))
        return cls(
            name=split.labels[0].dataset,
            targets=targets,
            first_box=run_starts(targets.annotations.boxes.image, len(split.images)),
            weights=weights,
            label_weights=np.ones(len(split.labels)) if class_aware else rarity_weights(objects, len(split.labels)),
        )

    @property
    def annotations(self) -> Annotations:
        return self.targets.annotations

    def membership(self, classes: int) -> Tensor:
        """Return (C + K, C): the classes that each of the model's C, and each of the K `coarse` sets, stands for."""
        members = torch.eye(classes + len(self.coarse), classes, dtype=torch.bool)
        for row, own in enumerate(self.coarse, start=classes):
            members[row, list(own)] = True
        return members

    def rules(self, classes: int, recipe: Recipe) -> Tensor:
        """Return, as (C + K + 1, C + K), whether a region is `POSITIVE`, `NEGATIVE` or `IGNORED` for each classifier.

        There is a row for the regions of each class and of each coarse set, and a last one for background.
        """
        members, count = self.membership(classes), classes + len(self.coarse)
        rules = torch.full((count + 1, count), IGNORED, dtype=torch.int8)
        of_model = rules[:, :classes]
        is_labelled = members[self.targets.classes[self.targets.coverage != NOWHERE].tolist()].any(dim=0)
        of_model[:, is_labelled | (not recipe.ignore_unlabelled)] = NEGATIVE
        if recipe.ignore_unlabelled:
            rules[np.ix_(np.setdiff1d(self.targets.classes, self.kept), self.kept)] = IGNORED
        if recipe.hierarchy_loss:
            for own, ancestors in zip(self.targets.classes.tolist(), self.ancestors, strict=False):
                for ancestor in ancestors:
                    of_model[ancestor, members[own]] = IGNORED  # An animal may well be a cat.
                rules[own, list(ancestors)] = POSITIVE if own < classes else IGNORED
        of_model[:count][members] = IGNORED  # Only the sum of a set's classes is raised.
        return rules.fill_diagonal_(POSITIVE)


@dataclass(frozen=True)
class Loading:
    """The settings for reading images, none of which changes a weight."""

    cache_bytes: int = 0
    most_skipped: int = 100


class ExampleLoader:
    """Draws, reads and augments the image of any slot of any step."""

    def __init__(
        self,
        sets: Sequence[TrainingSet],
        classes: int,
        recipe: Recipe,
        loading: Loading = Loading(),
        device: str = "cpu",
    ) -> None:
        self._sets, self._recipe, self._device = sets, recipe, torch.device(device)
        self._transforms = recipe.family.transforms(recipe.architecture, recipe.sizes)
        self._resize = RandomResize(recipe.architecture, recipe.sizes)  # to foresee an image's shape
        self._most_skipped = loading.most_skipped
        self._sampler = Sampler([dataset.weights for dataset in sets], [dataset.share for dataset in sets])
        rules = [dataset.rules(classes, recipe) for dataset in sets]
        self._rules = [of_dataset.to(device) for of_dataset in rules]
        self._may_be = [of_dataset[:-1] != NEGATIVE for of_dataset in rules]  # what an object of each class may also be
        self._members = sets[0].membership(classes)
        self._coarse = self._members[classes:].float().to(device) if sets[0].coarse else None
        self._cache = ImageCache(loading.cache_bytes)
        self.skipped: set[Draw] = set()
        self.seconds_waited = 0.0

    def example(self, step: int, slot: int) -> Example:
        """Load a slot's example. An image that cannot be decoded gives way to the slot's next draw."""
        random = self._random(step, slot)
        for _ in range(_DRAWS_PER_SLOT):
            draw = self._draw(step, slot, random)
            try:
                return self._example_of(draw, random)
            except UndecodableError as error:
                last_error = error
                if draw not in self.skipped:
                    self.skipped.add(draw)
                    log.warning("%s, and is skipped.", error)
                if len(self.skipped) > self._most_skipped:
                    raise InputError(
                        f"{error}. That makes more than {self._most_skipped}. `unidist check` lists them: mend them, "
                        "or raise train.most_skipped."
                    ) from error
        raise InputError(f"{last_error}, nor could the {_DRAWS_PER_SLOT - 1} drawn before it. Check the images.")

    def micro_batches(self, step: int) -> list[list[int]]:
        """Group a step's slots by shape, since a micro-batch is padded to its largest width and height."""
        slots = sorted(range(self._recipe.batch), key=lambda slot: self._shape(step, slot))
        return [slots[positions.start : positions.stop] for positions in self._recipe.micro_batches]

    def stream(self, steps: Iterable[int], rank: int = 0, ranks: int = 1) -> Iterator[Example]:
        """Yield a rank's examples, which threads plan and load ahead. The waits add up in `seconds_waited`."""
        plans = read_ahead(lambda step: (step, self.micro_batches(step)[rank::ranks]), steps, ahead=2)
        slots = ((step, slot) for step, micro_batches in plans for slot in chain(*micro_batches))
        asked = time.monotonic()
        for example in read_ahead(lambda step_and_slot: self._ready(*step_and_slot), slots, _LOADED_AHEAD):
            self.seconds_waited += time.monotonic() - asked
            yield example
            asked = time.monotonic()

    def _ready(self, step: int, slot: int) -> Example:
        """Load an example into memory that a GPU copies from while it computes."""
        example = self.example(step, slot)
        if self._device.type != "cuda":
            return example
        with torch.cuda.device(self._device):  # A new thread would otherwise take memory on the first GPU.
            if isinstance(example.image, Features):
                return replace(example, image=Features([level.pin_memory() for level in example.image.levels]))
            return replace(example, image=example.image.pin_memory())

    def _random(self, step: int, slot: int) -> np.random.Generator:
        return np.random.default_rng([self._recipe.seed, step, slot])

    def _draw(self, step: int, slot: int, random: np.random.Generator) -> Draw:
        """Draw an image that is tall or wide like the first in its run of `micro_batch` slots.

        A wide and a tall image together would be a third padding. Every image's chance stays as it was.
        """
        draw = self._sampler.draw(random)
        first_slot = slot - slot % self._recipe.micro_batch
        if slot != first_slot:
            wants_tall = self._is_tall(self._sampler.draw(self._random(step, first_slot)))
            for _ in range(_DRAWS_TO_MATCH):
                if self._is_tall(draw) == wants_tall:
                    break
                draw = self._sampler.draw(random)
        return draw

    def _size(self, draw: Draw) -> tuple[int, int]:
        return self._sets[draw.dataset].annotations.images.size[draw.image].clip(min=1).tolist()

    def _is_tall(self, draw: Draw) -> bool:
        width, height = self._size(draw)
        return height > width

    def _shape(self, step: int, slot: int) -> tuple[bool, int]:
        """Return whether a slot's first draw is tall, and its padded area, without reading the image."""
        random = self._random(step, slot)
        draw = self._draw(step, slot, random)
        size = self._resize.draw_size(self._size(draw), random)
        return self._is_tall(draw), math.prod(math.ceil(side / _PADDED_TO) for side in size)

    def _input(
        self, draw: Draw, rows: slice, random: np.random.Generator
    ) -> tuple[Tensor | Features, Tensor, Tensor | None]:
        """Return the augmented image or its stored features, with the corners and masks of the boxes in `rows`."""
        annotations, mirrored = self._sets[draw.dataset].annotations, self._sets[draw.dataset].mirrored
        view = mirrored if mirrored and random.random() < _MIRRORED_SHARE else annotations
        file, size = view.image_file(draw.image)
        data, xywh = self._cache.read(view, draw.image), annotations.boxes.xywh[rows]
        if file.suffix == FEATURES_SUFFIX:
            fractions = torch.tensor(xywh, dtype=torch.float32) * (1 / torch.tensor(size * 2))
            if view is mirrored:
                fractions[:, 0] = 1 - fractions[:, 0] - fractions[:, 2]
            return decode_features(data, file), box_convert(fractions, "xywh", "xyxy").clamp(0, 1), None
        sample = TrainingSample.of(decode_image(data, file, size), xywh, annotations.boxes.mask[rows].to_pylist())
        for transform in self._transforms:
            sample = transform(sample, random)
        pixels, masks = sample.pixels(), [mask.bool() for mask in sample.masks]
        corners = clip_boxes_to_image(sample.corners.as_subclass(Tensor), pixels.shape[1:])
        return pixels, corners, torch.cat(masks) if masks else None

    def _example_of(self, draw: Draw, random: np.random.Generator) -> Example:
        dataset = self._sets[draw.dataset]
        targets, annotations = dataset.targets, dataset.annotations
        rows = slice(dataset.first_box[draw.image], dataset.first_box[draw.image + 1])
        image, corners, masks = self._input(draw, rows, random)
        classes = torch.from_numpy(targets.classes[annotations.boxes.label[rows]])
        is_crowd = torch.tensor(annotations.boxes.crowd[rows])
        if len(is_crowd) > _MOST_OBJECTS:  # Matching takes memory for every object times every anchor.
            is_crowd[random.permutation(len(is_crowd))[_MOST_OBJECTS:]] = True
        is_object = (corners[:, 2:] > corners[:, :2]).all(dim=1) & ~is_crowd
        weights = torch.from_numpy(targets.weights(rows))[is_object]
        if self._recipe.favours_rare_labels:
            weights *= torch.from_numpy(dataset.label_weights[annotations.boxes.label[rows]])[is_object]
        ignored = IgnoredRegions(corners[is_crowd], self._may_be[draw.dataset][classes[is_crowd]])
        return Example(
            image=image,
            corners=corners[is_object],
            classes=classes[is_object],
            rules=self._rules[draw.dataset],
            masks=None if masks is None else masks[is_object],
            dataset=draw.dataset,
            name=str(annotations.image_file(draw.image)[0]),
            weights=weights if (weights != 1).any() else None,
            judged=self._judged(draw),
            ignored=ignored if is_crowd.any() else None,
            coarse=self._coarse,
        )

    def _judged(self, draw: Draw) -> Tensor | None:
        targets = self._sets[draw.dataset].targets
        if not self._recipe.ignore_unlabelled or WHERE_VERIFIED not in targets.coverage:
            return None
        # A class is judged where all labels that may be of it are.
        is_judged = targets.judged_in(draw.image)
        judged, open_ = (
            self._members[targets.classes[labels].tolist()].any(dim=0)
            for labels in (is_judged, ~is_judged & (targets.coverage != NOWHERE))
        )
        return torch.nn.functional.pad(judged & ~open_, (0, len(self._members) - len(judged)))
