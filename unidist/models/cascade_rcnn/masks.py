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
        """(regions, side, side), for each image's regions in turn."""
        return self.layers(self._pool(levels, [Boxes(own) for own in corners]))[:, 0].float()

    def loss(self, levels: list[Tensor], corners: list[Tensor], masks: list[Tensor | None]) -> Tensor:
        """The sum over images of the mean over their regions. `masks` holds each region's whole true mask."""
        if not any(len(own) for own in corners):
            return torch.zeros((), device=levels[0].device)
        by_image = self.logits(levels, corners).split([len(own) for own in corners])
        losses = [
            functional.binary_cross_entropy_with_logits(
                found, BitMasks(true).crop_and_resize(own, found.shape[1]).float()
            )
            for found, own, true in zip(by_image, corners, masks, strict=True)
            if len(own)
        ]
        return torch.stack(losses).sum()


def pasted(logits: Tensor, corners: Tensor, size: tuple[int, int]) -> list[bytes]:
    """Each region's mask in an image of (width, height), as COCO's compressed run lengths."""
    masks: list[bytes] = []
    for own, boxes in zip(logits.split(_PASTED_AT_ONCE), corners.split(_PASTED_AT_ONCE), strict=True):
        if len(own):
            masks += compressed(paste_masks_in_image(own.sigmoid(), boxes, size[::-1]).cpu().numpy())
    return masks
