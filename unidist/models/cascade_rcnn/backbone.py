"""A timm network, or one of detectron2's ResNets, as the bottom of a detectron2 feature pyramid."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import timm
import torch
from detectron2.modeling import Backbone, ResNet
from detectron2.modeling.backbone import BasicStem
from torch import Tensor, nn
from torch.nn import functional

from unidist.errors import InputError, suggest
from unidist.models.cascade_rcnn.architecture import CascadeArchitecture

STRIDES = {"c3": 8, "c4": 16, "c5": 32}
_DETECTRON2_DEPTHS = {"detectron2/R50": 50, "detectron2/R101": 101, "detectron2/R152": 152}
_REQUESTS_FOR_ANY_SIZE: tuple[dict[str, Any], ...] = (
    {},
    {"dynamic_img_size": True, "dynamic_img_pad": True},
    {"strict_img_size": False},
)


class PixelFormat(NamedTuple):
    """What a backbone expects: (bytes - mean) / deviation, perhaps with blue first."""

    mean: Sequence[float]
    deviation: Sequence[float]
    blue_first: bool = False


def build_backbone(architecture: CascadeArchitecture, *, pretrained: bool) -> tuple[Backbone, list[str], PixelFormat]:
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
    """A plain vision transformer has one resolution. Its last features are resampled to each of the `STRIDES`."""

    def __init__(self, architecture: CascadeArchitecture, *, pretrained: bool) -> None:
        super().__init__()
        self.body = _create_for_any_size(architecture, pretrained)
        levels = self.body.feature_info
        position = {stride: index for index, stride in enumerate(levels.reduction())}
        self._is_plain = len(position) == 1
        if not self._is_plain and not set(STRIDES.values()) <= set(position):
            raise InputError(f"train.backbone: '{architecture.backbone}' has no features at strides 8, 16 and 32.")
        self._positions = {name: -1 if self._is_plain else position[stride] for name, stride in STRIDES.items()}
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
        if getattr(self.body, "output_fmt", None) == "NHWC":
            features = [level.permute(0, 3, 1, 2) for level in features]
        if not self._is_plain:
            return {name: features[index] for name, index in self._positions.items()}
        normalised = functional.normalize(features[-1]) * math.sqrt(self._out_feature_channels["c5"])
        height, width = images.shape[2:]
        return {
            name: functional.interpolate(normalised, (height // stride, width // stride), mode="bilinear")
            for name, stride in STRIDES.items()
        }


def group_norm(channels: int, **_: Any) -> nn.GroupNorm:
    """Make a GroupNorm with at least eight channels in a group, since smaller groups normalise colour away."""
    return nn.GroupNorm(math.gcd(32, channels // 8) if channels % 8 == 0 else 1, channels)


def _create_for_any_size(architecture: CascadeArchitecture, pretrained: bool) -> Any:
    """Build a network that takes images of any size. Transformers have to be asked for that, each in its own way."""
    name = architecture.backbone
    if not timm.is_model(name):
        raise InputError(
            f"train.backbone: timm has no model '{name}'.{suggest(name, [*timm.list_models(), *_DETECTRON2_DEPTHS])}"
        )
    options = {"norm_layer": group_norm} if architecture.norm == "group" else {}
    try:
        body = timm.create_model(name, features_only=True, pretrained=pretrained, **options)
    except Exception as error:  # timm and the hub's client raise many unrelated types
        advice = "Choose a ResNet."
        if pretrained:
            advice = "Its weights come from huggingface.co; without access, set `train.weights: random`."
        raise InputError(f"train.backbone: cannot build '{name}': {error} {advice}") from error
    for request in _REQUESTS_FOR_ANY_SIZE:
        with suppress(AssertionError, RuntimeError, TypeError), torch.no_grad():
            if request:
                body = timm.create_model(name, features_only=True, pretrained=pretrained, **options, **request)
            body.eval()(torch.zeros(1, 3, 64, 96))
            return body.train()
    advice = "Random weights need a ResNet." if options else "Choose a convolutional one, a Swin or a ViT."
    raise InputError(f"train.backbone: '{name}' does not take images of any size. {advice}")
