"""A model of the DETR family over any label space."""

import json
from collections.abc import Sequence
from typing import Any, Self

import msgspec
import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from unidist.models import WEIGHTS
from unidist.models.architecture import SoftmaxGroups
from unidist.models.crowding import queries_for
from unidist.models.detr.architecture import DetrArchitecture
from unidist.models.detr.edges import edge_loss
from unidist.models.detr.loss import cheapest_matches, grouped_logits, matching_cost, set_loss
from unidist.models.detr.networks import NETWORKS, LayerOutputs
from unidist.models.features import Features, weights_sha256
from unidist.models.pixels import padded_batch
from unidist.models.protocol import IGNORED, Example, Model, Prediction, Rows

_ROWS_RATE, _ENCODER_RATE, _BACKBONE_RATE = 10.0, 2.0, 0.1


class Detr(Model):
    """`detector` is transformers' model, which this takes over."""

    architecture: DetrArchitecture
    excludes: Tensor  # (C, C): whether an object of one class is known not to be of another

    def __init__(
        self, architecture: DetrArchitecture, detector: Any, softmax_groups: SoftmaxGroups | None = None
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.network = NETWORKS[architecture.model_type](detector)
        self.register_buffer("mean", 255 * torch.tensor(architecture.pixel_mean).view(3, 1, 1))
        self.register_buffer("deviation", 255 * torch.tensor(architecture.pixel_deviation).view(3, 1, 1))
        self._set_softmax_groups(softmax_groups)
        self._batch_norms = [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]
        if architecture.has_frozen_backbone:
            self.network.freeze()
        self.train()

    @property
    def classes(self) -> int:
        return len(self.network.classifiers()[0].bias)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        frozen = self.network.backbone if self.architecture.has_frozen_backbone else []
        for module in (*self._batch_norms, *frozen):
            module.eval()  # A worker's batch is too small for statistics.
        return self

    def forward(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        device = self.mean.device
        targets = [example.in_fractions().to(device) for example in examples]
        sought = torch.stack(list(map(_sought, targets)))
        if encoded := [example.image.levels for example in examples if isinstance(example.image, Features)]:
            by_level = zip(*encoded, strict=True)
            levels = [padded_batch([self._on_device(level) for level in of_all]) for of_all in by_level]
            outputs = self.network.decode([features for features, _ in levels], levels[0][1], sought)
        else:
            pixels, is_real = padded_batch([self._normalised(example.pixels) for example in examples])
            outputs = self.network.decode(self.network.encode(pixels, is_real), is_real, sought)
        with torch.autocast(device.type, enabled=False):
            by_image = self._losses(outputs, targets)
        return {"class": by_image[:, 0], "box": by_image[:, 1]}

    @torch.inference_mode()
    def predict(self, images: Sequence[Tensor]) -> list[Prediction]:
        return list(map(Prediction, *self.predict_batch(torch.stack(list(images)))))

    def predict_batch(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        pixels = self._normalised(pixels)
        is_real = torch.ones_like(pixels[:, 0], dtype=torch.bool)
        fractions, logits = self._final(self.network.decode(self.network.encode(pixels, is_real), is_real))
        height, width = pixels.shape[2:]
        left, top, right, bottom = fractions.unbind(-1)
        return torch.stack([left * width, top * height, right * width, bottom * height], dim=-1), logits

    @torch.inference_mode()
    def encode(self, pixels: Tensor) -> list[Tensor]:
        """Return the backbone's features of one image."""
        pixels = self._normalised(pixels)[None]
        return [level[0] for level in self.network.encode(pixels, torch.ones_like(pixels[:, 0], dtype=torch.bool))]

    @torch.inference_mode()
    def predict_encoded(self, features: Sequence[Tensor]) -> Prediction:
        levels = [self._on_device(level)[None] for level in features]
        corners, logits = self._final(self.network.decode(levels, torch.ones_like(levels[0][:, 0], dtype=torch.bool)))
        return Prediction(corners[0], logits[0])

    def is_classifier(self, name: str) -> bool:
        return any(self.get_submodule(name.rpartition(".")[0]) is linear for linear in self.network.classifiers())

    def new_rows(self, classes: int) -> Rows:
        return super().new_rows(classes) | self._neutral_rows(classes)

    def rows_to_append(self, other: Model) -> Rows:
        return other.rows() | self._neutral_rows(other.classes)

    def propose_as(self, other: Self) -> None:
        self.network.choose_queries_as(other.network)

    def with_rows(self, rows: Rows, softmax_groups: SoftmaxGroups | None = None) -> Self:
        result = super().with_rows(rows)
        result._set_softmax_groups(softmax_groups)
        return result

    def make_room(self, objects: int) -> None:
        if (queries := queries_for(objects)) > self.network.detector.config.num_queries:
            self.network.grow_queries(queries, self.architecture.image_size)

    def rate_factor(self, name: str) -> float:
        if self.is_classifier(name):
            return _ROWS_RATE
        if ".backbone." in name:
            return _BACKBONE_RATE
        return _ENCODER_RATE if ".encoder." in name and self.architecture.has_frozen_backbone else 1

    def config(self) -> dict[str, Any]:
        """The config is transformers' own with some more keys, so that `from_pretrained` reads the folder too."""
        ours = super().config() | {
            "format": 2,
            "rivalry": msgspec.to_builtins(self.softmax_groups),
            "backbone_sha256": weights_sha256(self.network.backbone),
            "feature_bytes_per_pixel": 2 * self.network.features_per_pixel,
        }
        theirs = json.loads(self.network.detector.config.to_json_string(use_diff=False))
        for key in (*ours, "_name_or_path", "label2id", "transformers_version"):
            theirs.pop(key, None)
        names = {str(index): str(index) for index in range(self.classes)}
        return ours | theirs | {"id2label": names, "transformers_weights": WEIGHTS}

    def weights(self) -> dict[str, Tensor]:
        return self.network.weights()

    def load_weights(self, tensors: dict[str, Tensor]) -> None:
        self.network.load_weights(tensors)

    def _set_softmax_groups(self, softmax_groups: SoftmaxGroups | None) -> None:
        self.softmax_groups = softmax_groups or SoftmaxGroups.one_for(self.classes)
        self.register_buffer("excludes", torch.from_numpy(self.softmax_groups.competing()), persistent=False)

    def _neutral_rows(self, classes: int) -> Rows:
        """Return rows for the classifier that chooses queries, if there is one: each the mean of those that it has.

        A mean is never above the best, so it changes no choice. Alone it prefers objects, where zeros would all tie.
        """
        choosing = {name: rows for name, rows in self.rows().items() if ".enc_score_head." in name}
        return {name: torch.stack([rows.mean(dim=0)] * classes) for name, rows in choosing.items()}

    def _final(self, outputs: LayerOutputs) -> tuple[Tensor, Tensor]:
        corners = box_convert(outputs.boxes[-1], "cxcywh", "xyxy").clamp(0, 1)
        mask = self.excludes.float() if self.architecture.has_softmax else None
        with torch.autocast(corners.device.type, enabled=False):  # The odds would overflow in float16.
            return corners, grouped_logits(outputs.logits[-1], mask).unsqueeze(2)

    def _losses(self, outputs: LayerOutputs, examples: Sequence[Example]) -> Tensor:
        """Return each image's class and box loss, (images, 2), summed over the layers."""
        excludes = examples[0].with_coarse_exclusions(self.excludes)
        mask, negatives = (excludes.float().T, None) if self.architecture.has_softmax else (None, excludes)
        cases = [
            (example.with_coarse_logits(logits), boxes, example, mask)
            for of_layer in zip(outputs.logits.float(), outputs.boxes.float(), strict=True)
            for logits, boxes, example in zip(*of_layer, examples, strict=True)
        ]
        matches = cheapest_matches([matching_cost(*case) for case in cases])
        losses = torch.stack([set_loss(*case, match, negatives) for case, match in zip(cases, matches, strict=True)])
        by_image = losses.unflatten(0, (-1, len(examples))).sum(dim=0)
        if edges := outputs.edges:
            for image, example in enumerate(examples):
                sureness = (outputs.logits[-1, image].detach().sigmoid() * _sought(example)).amax(dim=1)
                for layer in range(-edges.logits.shape[1], 0):
                    boxes, match = outputs.boxes[layer, image], matches[layer * len(examples) + image]
                    by_image[image, 1] += edge_loss(edges.of_image(image), layer, boxes, sureness, example, match)
        return by_image


def _sought(example: Example) -> Tensor:
    """Return (C,): the classes that an image judges or has a box of. Nothing holds down the others' scores in it."""
    is_judged = example.rules[-1] != IGNORED
    sought = (is_judged if example.judged is None else is_judged & example.judged).index_fill(0, example.classes, True)
    if example.coarse is None:
        return sought
    of_classes, of_sets = sought.split(example.coarse.shape[::-1])
    return of_classes | (of_sets.float() @ example.coarse > 0)
