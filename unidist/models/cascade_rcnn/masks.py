"""The class-agnostic mask head."""

import torch
from detectron2.layers import ShapeSpec, paste_masks_in_image
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads import MaskRCNNConvUpsampleHead
from detectron2.structures import BitMasks, Boxes
from torch import Tensor
from torch.nn import functional

from unidist.data.masks import compressed

_PASTED_AT_ONCE = 32


class MaskHead(MaskRCNNConvUpsampleHead):
    def __init__(self, pooler: ROIPooler, width: int) -> None:
        side = pooler.output_size[0]
        super().__init__(ShapeSpec(channels=width, height=side, width=side), num_classes=1, conv_dims=[width] * 5)
        self._pool = pooler.forward  # not as a child, which this `Sequential` would take for a layer

    def logits(self, levels: list[Tensor], corners: list[Tensor]) -> Tensor:
        """Return (regions, side, side) mask logits, for each image's regions in turn."""
        return self.layers(self._pool(levels, [Boxes(regions) for regions in corners]))[:, 0].float()

    def loss(self, levels: list[Tensor], corners: list[Tensor], masks: list[Tensor | None]) -> Tensor:
        """Sum, over images, the mean loss of their regions. `masks` has each region's true mask, (R, H, W)."""
        counts = [len(regions) for regions in corners]
        if not any(counts):
            return torch.zeros((), device=levels[0].device)
        losses = []
        for logits, regions, true_masks in zip(self.logits(levels, corners).split(counts), corners, masks, strict=True):
            if len(regions):
                truth = BitMasks(true_masks).crop_and_resize(regions, logits.shape[1])
                losses.append(functional.binary_cross_entropy_with_logits(logits, truth.float()))
        return torch.stack(losses).sum()


def pasted(logits: Tensor, corners: Tensor, size: tuple[int, int]) -> list[bytes]:
    """Paste each region's mask into an image of (width, height), and return them as COCO's compressed run lengths."""
    masks: list[bytes] = []
    for start in range(0, len(logits), _PASTED_AT_ONCE):
        batch = slice(start, start + _PASTED_AT_ONCE)
        masks += compressed(paste_masks_in_image(logits[batch].sigmoid(), corners[batch], size[::-1]).cpu().numpy())
    return masks
