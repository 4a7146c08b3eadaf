"""The set loss: each object is given to one query, and the other queries should find none of the judged classes."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert, box_iou, generalized_box_iou, generalized_box_iou_loss

from unidist.models.protocol import IGNORED, POSITIVE

_L1_WEIGHT, _GIOU_WEIGHT = 5.0, 2.0
_BACKGROUND_WEIGHT = 0.1  # DETR's
_FOCAL_WEIGHT = 0.75  # RT-DETR's
_USUAL_OBJECTS = 8  # in an image. The true count would depend on how a batch is split.


def set_loss(logits: Tensor, boxes: Tensor, corners: Tensor, classes: Tensor, rules: Tensor, *, focal: bool) -> Tensor:
    """Return one layer's class and box loss on one image.

    Args:
        logits: (Q, C).
        boxes: (Q, 4) centres and sizes, as fractions.
        corners: (n, 4) of the objects, as fractions.
        classes, rules: as in `Example`.
        focal: use the varifocal loss, whose target is the IoU. A model goes on with the loss that it was trained by.
    """
    found = box_convert(boxes, "cxcywh", "xyxy")
    truth = box_convert(corners, "xyxy", "cxcywh")
    with torch.no_grad():
        distance = _L1_WEIGHT * torch.cdist(boxes, truth, p=1) - _GIOU_WEIGHT * generalized_box_iou(found, corners)
        cost = distance - logits[:, classes].sigmoid()
        if not cost.isfinite().all():
            raise FloatingPointError
        queries, objects = (torch.from_numpy(side).to(boxes.device) for side in linear_sum_assignment(cost.cpu()))
        roles = rules[-1].repeat(len(logits), 1)
        roles[queries] = rules[classes[objects]]
        target = (roles == POSITIVE).float()
        if focal:
            target[queries] *= box_iou(found[queries], corners[objects]).diagonal()[:, None]
            weight = torch.where(roles == POSITIVE, target, _FOCAL_WEIGHT * logits.sigmoid() ** 2)
        else:
            weight = torch.full_like(target, _BACKGROUND_WEIGHT).index_fill(0, queries, 1)
    of_classes = functional.binary_cross_entropy_with_logits(
        logits, target, weight * (roles != IGNORED), reduction="sum"
    )
    l1 = (boxes[queries] - truth[objects]).abs().sum()
    giou = generalized_box_iou_loss(found[queries], corners[objects], reduction="sum")
    return torch.stack([of_classes, _L1_WEIGHT * l1 + _GIOU_WEIGHT * giou]) / _USUAL_OBJECTS
