"""A dense detector over any label space."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Self

import msgspec
import torch
from torch import Tensor
from torch.nn.functional import pad

from unidist.models.architecture import SoftmaxGroups
from unidist.models.dense.architecture import DenseArchitecture
from unidist.models.dense.backbone import LAYERS, VisionTransformer
from unidist.models.dense.discriminant import rows_by_dataset
from unidist.models.dense.fusion import TEACHERS_SHARE, Fusion
from unidist.models.dense.head import Head, sides_of, whole_cells
from unidist.models.dense.loss import dense_loss
from unidist.models.features import Features, weights_sha256
from unidist.models.pixels import padded_batch
from unidist.models.protocol import Example, Model, Prediction, Rows

_USUAL_REGIONS, _REGIONS_PER_OBJECT = 600, 12  # Several points find each object.
_BACKBONE_RATE = 0.02
_LONGEST_WHOLE, _SPAN = 40, 28  # patches: of stored features that are longer than the first, a step takes the second


class Dense(Model):
    """A head on a vision transformer, and perhaps a trained detector beside it, the `teacher`.

    Its stored features are the image's bytes, the backbone's output, and the teacher's boxes and scores.
    """

    architecture: DenseArchitecture
    excludes: Tensor  # (C, C): whether an object of one class is known not to be of another

    def __init__(
        self, architecture: DenseArchitecture, backbone: VisionTransformer, classes: int, teacher: Model | None = None
    ) -> None:
        super().__init__()
        self.architecture, self.regions = architecture, _USUAL_REGIONS
        self.register_buffer("mean", backbone.pixel_mean.view(3, 1, 1))
        self.register_buffer("deviation", backbone.pixel_deviation.view(3, 1, 1))
        self.backbone = backbone.requires_grad_(not architecture.is_frozen)
        self.head = Head(backbone.width, backbone.patch, classes)
        self.fusion = teacher and Fusion(teacher, classes)
        self.set_softmax_groups(None)
        self.train()

    @property
    def classes(self) -> int:
        return len(self.head.classifier.bias)

    def train(self, mode: bool = True) -> Self:
        super().train(False)
        self.training = mode
        self.head.train(mode)
        self.backbone.train(mode and not self.architecture.is_frozen)
        return self

    def forward(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        if any(isinstance(example.image, Features) for example in examples):
            by_image = torch.cat([self._losses(*self._inputs([example])) for example in examples])
        else:
            by_image = self._losses(*self._inputs(examples))
        return {"class": by_image[:, 0], "box": by_image[:, 1]}

    def predict_batch(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        corners, logits = self._predict(*self._encode(pixels))
        return corners[None], logits[None]

    @torch.inference_mode()
    def encode(self, pixels: Tensor) -> list[Tensor]:
        _, features, *of_teacher = self._encode(pixels[None].to(self.mean.device))
        return [pixels, features[0], *of_teacher]

    @torch.inference_mode()
    def encode_to_train(self, pixels: Tensor) -> list[Tensor]:
        return [pixels, self.backbone(self._prepared(pixels[None]))[0]]

    @torch.inference_mode()
    def predict_encoded(self, features: Sequence[Tensor]) -> Prediction:
        pixels, maps, *of_teacher = map(self._on_device, features)
        corners, logits = self._predict(pixels[None], maps[None], *of_teacher)
        return Prediction(corners / sides_of(pixels[None]).repeat(2), logits)

    def is_classifier(self, name: str) -> bool:
        return name.startswith(("head.classifier.", "head.probe.", "head.pooled.", "fusion.rows"))

    def with_rows(self, rows: Rows, softmax_groups: SoftmaxGroups | None = None) -> Self:
        result = super().with_rows(rows)
        result.set_softmax_groups(softmax_groups)
        if result.fusion:
            result.fusion.share.fill_(TEACHERS_SHARE)
        return result

    @torch.no_grad()
    def fit_new_rows(self, examples: Iterable[Example]) -> None:
        """A rare class gets few steps, so it starts from what its boxes look like to the backbone."""
        weight = self.head.pooled.weight
        if (is_new := ~weight.any(dim=1)).any():
            by_dataset = defaultdict(list)
            for example in examples:
                by_dataset[example.dataset].append(self._in_boxes(example))
            weights, biases = rows_by_dataset(by_dataset.values(), *weight.shape)
            weight.add_(weights.to(weight.device) * is_new[:, None])
            self.head.classifier.bias.add_(biases.to(weight.device) * is_new)

    def set_softmax_groups(self, softmax_groups: SoftmaxGroups | None) -> None:
        self.softmax_groups = softmax_groups or SoftmaxGroups.one_for(self.classes)
        self.register_buffer("excludes", torch.from_numpy(self.softmax_groups.competing()), persistent=False)

    def make_room(self, objects: int) -> None:
        self.regions = max(self.regions, _REGIONS_PER_OBJECT * objects)

    def rate_factor(self, name: str) -> float:
        return _BACKBONE_RATE if name.startswith("backbone.") else 1

    def config(self) -> dict[str, Any]:
        backbone = json.loads(self.backbone.network.config.to_json_string(use_diff=False))
        for key in ("_name_or_path", "transformers_version"):
            backbone.pop(key, None)
        return super().config() | {
            "rivalry": msgspec.to_builtins(self.softmax_groups),
            "backbone_sha256": weights_sha256([self.backbone, *([self.fusion.teacher] if self.fusion else [])]),
            "feature_bytes_per_pixel": 3 + 2 * LAYERS * self.backbone.width / self.backbone.patch**2,
            "regions": self.regions,
            "backbone": backbone,
            "teacher": self.fusion and self.fusion.teacher.config(),
        }

    def _prepared(self, pixels: Tensor) -> Tensor:
        return self.backbone.padded(self._normalised(pixels))

    def _encode(self, pixels: Tensor) -> list[Tensor]:
        of_teacher = self.fusion.teachers_output(pixels) if self.fusion else ()
        return [pixels, self.backbone(self._prepared(pixels)), *of_teacher]

    def _predict(self, pixels: Tensor, features: Tensor, *of_teacher: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (R, 4) corners and (R, 1, C) logits of one image's likeliest points."""
        _, (corners,), (logits,) = self.head(self._prepared(pixels), features)
        # An image may have fewer points than `regions`, and TensorRT would refuse a sort of them all.
        padded = pad(logits.amax(dim=1), (0, self.regions), value=-torch.inf)
        best = padded.topk(self.regions).indices[: logits.shape[0]]
        sides = sides_of(pixels).repeat(2)
        corners, logits = torch.minimum(corners[best].clamp(min=0), sides), logits[best]
        if self.fusion:
            fractions, scores = of_teacher
            corners, logits = self.fusion(corners, logits, fractions * sides, scores, self.excludes)
        return corners, logits[:, None]

    def _inputs(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor, list[Example]]:
        """Return the head's inputs, and the examples with their boxes in those pixels.

        Of stored features, which come one at a time, it takes a random tile. Images have been cut to one before.
        """
        examples = [example.to(self.mean.device) for example in examples]
        if not isinstance(stored := examples[0].image, Features):
            pixels = self.backbone.padded(padded_batch([self._normalised(each.pixels) for each in examples])[0])
            return pixels, self.backbone(pixels), examples
        image, features = stored.levels[:2]
        patch = self.backbone.patch
        rows, columns = map(_random_span, features.shape[1:])
        features = self._on_device(features[None, :, rows, columns])
        tile = self._normalised(image[None, :, _scaled(rows, patch), _scaled(columns, patch)])
        tile = pad(tile, (0, patch * features.shape[3] - tile.shape[3], 0, patch * features.shape[2] - tile.shape[2]))
        scale, shift = [image.shape[2], image.shape[1]] * 2, [-columns.start * patch, -rows.start * patch] * 2
        return tile, features, [examples[0].moved(scale, shift)]

    def _in_boxes(self, example: Example) -> tuple[Tensor, Tensor]:
        """Return the mean of the backbone's last layer in each box that is not coarse, and its class."""
        if isinstance(example.image, Features):
            pixels, features = example.image.levels[:2]
        else:
            pixels, features = example.pixels, self.backbone(self._prepared(example.pixels[None]))[0]
        corners = example.in_fractions().corners * sides_of(pixels[None]).repeat(2) / self.backbone.patch
        last_layer, is_fine = features[-self.backbone.width :].cpu(), example.classes < self.classes
        cells = torch.hstack(whole_cells(corners[is_fine], sides_of(last_layer[None]))).long().tolist()
        means = last_layer.new_empty((len(cells), len(last_layer)), dtype=torch.float32)
        for row, (left, top, right, bottom) in enumerate(cells):  # For so few boxes, `mean_in_boxes` is far slower.
            means[row] = last_layer[:, top:bottom, left:right].float().mean(dim=(1, 2))
        return means, example.classes[is_fine]

    def _losses(self, pixels: Tensor, features: Tensor, examples: Sequence[Example]) -> Tensor:
        """Return each image's class and box loss, (images, 2)."""
        points, corners, logits = self.head(pixels, features)
        with torch.autocast(pixels.device.type, enabled=False):
            cases = zip(corners, logits, examples, strict=True)
            return torch.stack([dense_loss(points, *case, self.head.stride, self.excludes) for case in cases])


def _random_span(length: int) -> slice:
    """A span may begin outside, and is then moved in, or the edges would seldom be seen."""
    if length <= _LONGEST_WHOLE:
        return slice(0, length)
    start = int(torch.randint(-_SPAN // 4, length - _SPAN * 3 // 4, ()).clamp(0, length - _SPAN))
    return slice(start, start + _SPAN)


def _scaled(span: slice, factor: int) -> slice:
    return slice(span.start * factor, span.stop * factor)
