"""A timm network, or one of detectron2's ResNets, as the bottom of a detectron2 feature pyramid."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import timm
import torch
from detectron2.modeling import Backbone, ResNet
from detectron2.modeling.backbone import BasicStem
from torch import Tensor, nn

from unidist.errors import InputError, suggest
from unidist.models.architecture import Architecture

STRIDES = {"c3": 8, "c4": 16, "c5": 32}
_DETECTRON2_DEPTHS = {"detectron2/R50": 50, "detectron2/R101": 101, "detectron2/R152": 152}


class PixelFormat(NamedTuple):
    """What a backbone expects: (bytes - mean) / deviation, perhaps with blue first."""

    mean: Sequence[float]
    deviation: Sequence[float]
    blue_first: bool = False


def build_backbone(architecture: Architecture, *, pretrained: bool) -> tuple[Backbone, list[str], PixelFormat]:
    """Return the network, the names of its features at the `STRIDES`, and the input that it expects."""
    if architecture.backbone not in _DETECTRON2_DEPTHS:
        backbone = TimmBackbone(architecture, pretrained=pretrained)
        mean = 255 * torch.tensor(backbone.body.pretrained_cfg["mean"])
        deviation = 255 * torch.tensor(backbone.body.pretrained_cfg["std"])
        return backbone, list(STRIDES), PixelFormat(mean.tolist(), deviation.tolist())
    if pretrained:
        raise InputError(
            f"train.weights: {architecture.backbone} is not on the hub. Give a file of detectron2's model zoo, "
            "such as ImageNetPretrained/MSRA/R-50.pkl, or `random`."
        )
    frozen = architecture.norm == "frozen"
    norm = "FrozenBN" if frozen else "GN"
    names = ["res3", "res4", "res5"]
    stages = ResNet.make_default_stages(_DETECTRON2_DEPTHS[architecture.backbone], norm=norm, stride_in_1x1=True)
    resnet = ResNet(BasicStem(norm=norm), stages, out_features=names, freeze_at=2 if frozen else 0)
    return resnet, names, PixelFormat((103.53, 116.28, 123.675), (1.0, 1.0, 1.0), blue_first=True)


class TimmBackbone(Backbone):
    def __init__(self, architecture: Architecture, *, pretrained: bool) -> None:
        super().__init__()
        self.body = _create(architecture, pretrained)
        levels = self.body.feature_info
        position = {stride: index for index, stride in enumerate(levels.reduction())}
        if not set(STRIDES.values()) <= set(position):
            raise InputError(f"train.backbone: '{architecture.backbone}' has no features at strides 8, 16 and 32.")
        _check_any_size(self.body, architecture.backbone, position[32])
        self._positions = {name: position[stride] for name, stride in STRIDES.items()}
        self._out_features = list(STRIDES)
        self._out_feature_strides = STRIDES
        self._out_feature_channels = {name: levels.channels()[index] for name, index in self._positions.items()}
        self._batch_norms = [module for module in self.body.modules() if isinstance(module, nn.BatchNorm2d)]
        for norm in self._batch_norms:
            norm.requires_grad_(False)
        if architecture.norm == "frozen" and 4 in position:
            self._freeze_through(levels.module_name()[position[4]])

    def _freeze_through(self, module: str) -> None:
        """Freeze the stem and the first stage: they hardly change, and cost the most to train."""
        names, parameters = zip(*self.body.named_parameters(), strict=True)
        prefix = f"{module}.".replace(".", "_")  # timm flattens some names with underscores
        inside = [index for index, name in enumerate(names) if name.replace(".", "_").startswith(prefix)]
        for parameter in parameters[: max(inside, default=-1) + 1]:
            parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._batch_norms:
            norm.eval()
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.body(images)
        return {name: features[index] for name, index in self._positions.items()}


def group_norm(channels: int, **_: Any) -> nn.GroupNorm:
    """Make a GroupNorm with at least eight channels in a group, since smaller groups normalise colour away."""
    return nn.GroupNorm(math.gcd(32, channels // 8) if channels % 8 == 0 else 1, channels)


def _check_any_size(body: Any, name: str, level: int) -> None:
    """Refuse a network that needs one size of image, or puts channels last, as many transformers do."""
    advice = f"train.backbone: '{name}' does not take images of any size, channels first. Choose a convolutional one."
    try:
        with torch.no_grad():
            shape = body.eval()(torch.zeros(1, 3, 64, 96))[level].shape
    except (AssertionError, RuntimeError) as error:
        raise InputError(advice) from error
    if shape[2:] != (2, 3):
        raise InputError(advice)
    body.train()


def _create(architecture: Architecture, pretrained: bool) -> Any:
    name = architecture.backbone
    if not timm.is_model(name):
        raise InputError(
            f"train.backbone: timm has no model '{name}'.{suggest(name, [*timm.list_models(), *_DETECTRON2_DEPTHS])}"
        )
    options = {"norm_layer": group_norm} if architecture.norm == "group" else {}
    try:
        return timm.create_model(name, features_only=True, pretrained=pretrained, **options)
    except Exception as error:  # timm and the hub's client raise many unrelated types
        advice = "Choose a ResNet."
        if pretrained:
            advice = "Its weights come from huggingface.co; without access, set `train.weights: random`."
        raise InputError(f"train.backbone: cannot build '{name}': {error} {advice}") from error
