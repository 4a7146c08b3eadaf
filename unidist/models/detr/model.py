"""A model of the DETR family over any label space."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Self

import msgspec
import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torchvision.ops import box_convert

from unidist.models import WEIGHTS
from unidist.models.architecture import SoftmaxGroups
from unidist.models.crowding import queries_for
from unidist.models.detr.architecture import DetrArchitecture
from unidist.models.detr.loss import cheapest_matches, grouped_logits, matching_cost, set_loss
from unidist.models.detr.networks import NETWORKS, LayerOutputs
from unidist.models.features import Features
from unidist.models.protocol import Example, Model, Prediction, Rows

_ROWS_RATE, _ENCODER_RATE, _BACKBONE_RATE = 10.0, 2.0, 0.1


class Detr(Model):
    """`detector` is transformers' model, which this takes over."""

    architecture: DetrArchitecture
    softmax_mask: Tensor | None  # see `grouped_logits`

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
        if encoded := [example.image.levels for example in examples if isinstance(example.image, Features)]:
            by_level = zip(*encoded, strict=True)
            levels = [_padded([level.to(device, non_blocking=True) for level in of_all]) for of_all in by_level]
            outputs = self.network.decode([features for features, _ in levels], levels[0][1])
        else:
            pixels, is_real = _padded([self._normalised(example.pixels) for example in examples])
            outputs = self.network.decode(self.network.encode(pixels, is_real), is_real)
        with torch.autocast(device.type, enabled=False):
            by_image = self._losses(outputs, [example.in_fractions().to(device) for example in examples])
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
        levels = [level[None].to(self.mean.device, non_blocking=True) for level in features]
        corners, logits = self._final(self.network.decode(levels, torch.ones_like(levels[0][:, 0], dtype=torch.bool)))
        return Prediction(corners[0], logits[0])

    def is_classifier(self, name: str) -> bool:
        return any(self.get_submodule(name.rpartition(".")[0]) is linear for linear in self.network.classifiers())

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
        backbone = hashlib.sha256()
        for part in self.network.backbone:
            for tensor in part.state_dict().values():
                backbone.update(tensor.cpu().contiguous().numpy().tobytes())
        ours = super().config() | {
            "format": 2,
            "rivalry": msgspec.to_builtins(self.softmax_groups),
            "backbone_sha256": backbone.hexdigest(),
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
        self.softmax_groups = softmax_groups or SoftmaxGroups([0] * self.classes, [[]] * self.classes)
        group = torch.tensor(self.softmax_groups.group)
        softmax_mask = (group[:, None] == group).float().fill_diagonal_(0)
        for child, ancestors in enumerate(self.softmax_groups.ancestors):
            softmax_mask[child, ancestors] = softmax_mask[ancestors, child] = 0
        self.register_buffer("softmax_mask", softmax_mask if self.network.has_softmax else None, persistent=False)

    def _final(self, outputs: LayerOutputs) -> tuple[Tensor, Tensor]:
        corners = box_convert(outputs.boxes[-1], "cxcywh", "xyxy").clamp(0, 1)
        return corners, grouped_logits(outputs.logits[-1], self.softmax_mask).unsqueeze(2)

    def _losses(self, outputs: LayerOutputs, examples: Sequence[Example]) -> Tensor:
        """Return each image's class and box loss, (images, 2), summed over the layers."""
        cases = [
            (logits, boxes, example, self.softmax_mask)
            for of_layer in zip(outputs.logits.float(), outputs.boxes.float(), strict=True)
            for logits, boxes, example in zip(*of_layer, examples, strict=True)
        ]
        matches = cheapest_matches([matching_cost(*case) for case in cases])
        losses = torch.stack([set_loss(*case, match) for case, match in zip(cases, matches, strict=True)])
        return losses.unflatten(0, (-1, len(examples))).sum(dim=0)

    def _normalised(self, pixels: Tensor) -> Tensor:
        return (pixels.to(self.mean.device, non_blocking=True) - self.mean) / self.deviation


def _padded(images: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return (channels, h, w) tensors as one batch, and (images, H, W) flags that are False in the padding."""
    height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))

    def filled(image: Tensor) -> Tensor:
        return pad(image, (0, width - image.shape[-1], 0, height - image.shape[-2]))

    is_real = [filled(torch.ones_like(image[0], dtype=torch.bool)) for image in images]
    return torch.stack(list(map(filled, images))), torch.stack(is_real)
