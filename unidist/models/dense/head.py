"""From the backbone's features to a box and its logits at every point of a grid.

Maps of features are (images, h, w, channels) here, in which linear layers and depthwise convolutions are quickest.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unidist.models.dense.backbone import LAYERS
from unidist.models.protocol import PRIOR_LOGIT

_WIDTH, _FINE_WIDTH = 128, 64
_DROPPED_CHANNELS = 0.15  # Stored features cannot be augmented, and this keeps the head from learning them by heart.
_LARGEST_LOG_DISTANCE = 8


class Grid(NamedTuple):
    """The head's output at R points, which lie half a patch apart."""

    points: Tensor  # (R, 2): x and y, in pixels
    corners: Tensor  # (images, R, 4)
    logits: Tensor  # (images, R, C)


class _Block(nn.Module):
    """ConvNeXt's block. On a CPU it takes half the time of a full 3 x 3 convolution."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(width, width, kernel, padding=kernel // 2, groups=width)
        self.mixing = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.mixing(_channels_last(self.spatial(_channels_first(features))))


class Head(nn.Module):
    """A class's logit is the sum of three linear terms, whose rows are the class, and of an objectness that all share.

    The `classifier` sees the fine features, the `probe` the backbone's last layer at the point, and `pooled` the mean
    of that layer in the point's box.
    """

    def __init__(self, backbone_width: int, patch: int, classes: int) -> None:
        super().__init__()
        self.stride, self._backbone_width = patch // 2, backbone_width
        self.projection = nn.Sequential(nn.Linear(LAYERS * backbone_width, _WIDTH), _Block(_WIDTH, 3))
        self.context = nn.Sequential(_Block(_WIDTH, 7), _Block(_WIDTH, 7))  # on a grid of three patches
        self.coarse = nn.Sequential(_Block(_WIDTH, 3), _Block(_WIDTH, 3), nn.LayerNorm(_WIDTH))
        self.upsampling = nn.Linear(_WIDTH, 4 * _FINE_WIDTH)
        self.stem = nn.Sequential(nn.Linear(3 * self.stride**2, _FINE_WIDTH), nn.SiLU())
        self.fine = nn.Sequential(_Block(_FINE_WIDTH, 3), nn.LayerNorm(_FINE_WIDTH))
        self.box = nn.Linear(_FINE_WIDTH, 5)  # the logarithms of the distances to its sides, and the objectness
        self.classifier = nn.Linear(_FINE_WIDTH, classes)
        self.probe = nn.Linear(backbone_width + _WIDTH, classes, bias=False)
        self.pooled = nn.Linear(backbone_width, classes, bias=False)
        for tensor in (*self.box.parameters(), self.classifier.weight, self.probe.weight, self.pooled.weight):
            nn.init.zeros_(tensor)
        nn.init.constant_(self.classifier.bias, PRIOR_LOGIT)

    def forward(self, pixels: Tensor, features: Tensor) -> Grid:
        """Take normalised (images, 3, H, W) pixels and what `VisionTransformer` makes of them."""
        if self.training:
            features = features * functional.dropout(torch.ones_like(features[:, :, :1, :1]), _DROPPED_CHANNELS)
        features = _channels_last(features)
        coarse = self.projection(features)
        wide = self.context(_channels_last(functional.avg_pool2d(_channels_first(coarse), 3, padding=1)))
        coarse = self.coarse(coarse + _resized(wide, like=coarse))
        detail = self.stem(_channels_last(functional.pixel_unshuffle(pixels, self.stride)))
        fine = self.fine(_spread(self.upsampling(coarse)) + detail)
        last_layer = features[..., -self._backbone_width :]
        points, corners, objectness = self._boxes(fine)
        probed = _resized(self.probe(torch.cat([last_layer, coarse], dim=3)).float(), like=fine)
        in_box = mean_in_boxes(self.pooled(last_layer).float(), corners.detach() / (2 * self.stride))
        return Grid(points, corners, (probed + self.classifier(fine)).flatten(1, 2) + in_box + objectness)

    def _boxes(self, fine: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (R, 2) points, and their (images, R, 4) corners and (images, R, 1) objectness."""
        with torch.autocast(fine.device.type, enabled=False):  # bfloat16 would round a box by several pixels.
            box = self.box(fine.float()).flatten(1, 2)
        ones = torch.ones_like(fine[0, :, :, 0], dtype=torch.float32)
        points = (torch.stack([ones.cumsum(1), ones.cumsum(0)], dim=2).flatten(0, 1) - 0.5) * self.stride
        distances = 2 * self.stride * box[..., :4].clamp(max=_LARGEST_LOG_DISTANCE).exp()
        return points, torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=2), box[..., 4:]


def mean_in_boxes(maps: Tensor, corners: Tensor) -> Tensor:
    """Return the (images, R, C) means of (images, h, w, C) maps in (images, R, 4) boxes, whose unit is a cell.

    In a table of running sums, a box takes four look-ups.
    """
    sums = functional.pad(maps.cumsum(1).cumsum(2), (0, 0, 1, 0, 1, 0))
    low, high = whole_cells(corners, sides_of(_channels_first(maps)))
    (left, top), (right, bottom) = low.long().unbind(2), high.long().unbind(2)
    first_row = torch.arange(maps.shape[0], device=maps.device)[:, None] * sums.shape[1]

    def at(row: Tensor, column: Tensor) -> Tensor:
        return functional.embedding((first_row + row) * sums.shape[2] + column, sums.flatten(0, 2))

    total = at(bottom, right) + at(top, left) - (at(bottom, left) + at(top, right))
    return total / (high - low).prod(dim=2, keepdim=True)


def whole_cells(corners: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
    """Return the low and high corners of boxes, rounded within a map of these sides. Each keeps at least one cell."""
    centre = torch.minimum(((corners[..., :2] + corners[..., 2:]) / 2).clamp(min=0).floor(), sides - 1)
    low = torch.minimum(corners[..., :2].round().clamp(min=0), centre)
    return low, torch.maximum(torch.minimum(corners[..., 2:].round(), sides), centre + 1)


def sides_of(maps: Tensor) -> Tensor:
    """Return the (2,) width and height of (images, channels, h, w), in a way that tracing follows."""
    ones = torch.ones_like(maps[0, 0], dtype=torch.float32)
    return torch.stack([ones[0].sum(), ones[:, 0].sum()])


def _spread(features: Tensor) -> Tensor:
    """Turn (images, h, w, 4 * channels) into (images, 2 * h, 2 * w, channels)."""
    images, height, width, _ = features.shape
    blocks = features.reshape(images, height, width, 2, 2, _FINE_WIDTH).transpose(2, 3)
    return blocks.reshape(images, 2 * height, 2 * width, _FINE_WIDTH)


def _resized(features: Tensor, like: Tensor) -> Tensor:
    return _channels_last(functional.interpolate(_channels_first(features), like.shape[1:3], mode="bilinear"))


def _channels_first(features: Tensor) -> Tensor:
    return features.permute(0, 3, 1, 2)


def _channels_last(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1)
