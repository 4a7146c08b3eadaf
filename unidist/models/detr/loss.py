"""The set loss: each object is given to one query, and the other queries should find none of the judged classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert, box_iou, generalized_box_iou, sigmoid_focal_loss

from unidist.models.protocol import IGNORED, NEGATIVE, POSITIVE, Example

_L1_WEIGHT, _GIOU_WEIGHT = 5.0, 2.0
_BACKGROUND_WEIGHT = 0.1  # DETR's
_FOCAL_WEIGHT, _FOCAL_COST = 0.75, 2.0  # RT-DETR's
USUAL_OBJECTS = 8  # in an image. The true count would depend on how a batch is split.


class Match(NamedTuple):
    """The objects of an image, and the query that each is given to."""

    queries: Tensor
    objects: Tensor


@torch.no_grad()
def matching_cost(logits: Tensor, boxes: Tensor, example: Example, softmax_mask: Tensor | None) -> Tensor:
    """Return the (Q, n) costs of giving each object to each query. The arguments are those of `set_loss`."""
    found, truth = box_convert(boxes, "cxcywh", "xyxy"), box_convert(example.corners, "xyxy", "cxcywh")
    distance = _L1_WEIGHT * torch.cdist(boxes, truth, p=1) - _GIOU_WEIGHT * generalized_box_iou(found, example.corners)
    if softmax_mask is None:
        return distance + _FOCAL_COST * _focal_cost(logits[:, example.classes])
    competes = _background_roles(logits, found, example) != IGNORED
    return distance - grouped_logits(logits, softmax_mask, competes)[:, example.classes].sigmoid()


def cheapest_matches(costs: Sequence[Tensor]) -> list[Match]:
    """Solve each assignment problem. All go to the host in one copy, since a copy waits for the device."""
    on_host = torch.cat(list(costs), dim=1).cpu()
    if not on_host.isfinite().all():
        raise FloatingPointError
    solved = [np.stack(linear_sum_assignment(cost)) for cost in on_host.split([cost.shape[1] for cost in costs], dim=1)]
    on_device = torch.from_numpy(np.hstack(solved)).to(costs[0].device, non_blocking=True)
    return [Match(*pairs) for pairs in on_device.split([pairs.shape[1] for pairs in solved], dim=1)]


def set_loss(
    logits: Tensor,
    boxes: Tensor,
    example: Example,
    softmax_mask: Tensor | None,
    match: Match,
    excludes: Tensor | None = None,
) -> Tensor:
    """Return one layer's class and box loss on one image.

    Args:
        logits: (Q, C).
        boxes: (Q, 4) centres and sizes, as fractions.
        example: with its boxes as fractions.
        softmax_mask: as for `grouped_logits`. Without it, the loss is RT-DETR's varifocal one.
        excludes: (C, C), in place of a softmax: whether an object of one class is not of another, judged or not.
    """
    found, corners, classes = box_convert(boxes, "cxcywh", "xyxy"), example.corners, example.classes
    truth = box_convert(corners, "xyxy", "cxcywh")
    queries, objects = match
    with torch.no_grad():
        roles = _background_roles(logits, found, example)
        # On the background only judged classes compete. Else raising any other class would pass for lowering them.
        competes = (roles != IGNORED).index_fill(0, queries, True)
        rules = example.rules[:-1]
        rules = rules if excludes is None else rules.masked_fill(excludes & (rules == IGNORED), NEGATIVE)
        roles[queries] = rules[classes[objects]]
        counts = (corners.new_ones(len(corners)) if example.weights is None else example.weights)[objects]
        target = (roles == POSITIVE).float()
        if softmax_mask is None:
            target[queries] *= box_iou(found[queries], corners[objects]).diagonal()[:, None]
            weight = torch.where(roles == POSITIVE, target, _FOCAL_WEIGHT * logits.sigmoid() ** 2)
        else:
            weight = torch.full_like(target, _BACKGROUND_WEIGHT).index_fill(0, queries, 1)
        weight[queries] *= counts[:, None]
    of_classes = functional.binary_cross_entropy_with_logits(
        grouped_logits(logits, softmax_mask, competes), target, weight * (roles != IGNORED), reduction="sum"
    )
    l1 = (boxes[queries] - truth[objects]).abs().sum(dim=1)
    giou = 1 - generalized_box_iou(found[queries], corners[objects]).diagonal()  # torchvision's loss would wait.
    return torch.stack([of_classes, counts @ (_L1_WEIGHT * l1 + _GIOU_WEIGHT * giou)]) / USUAL_OBJECTS


def grouped_logits(logits: Tensor, softmax_mask: Tensor | None, competes: Tensor | int = 1) -> Tensor:
    """Return the logits whose sigmoid is DETR's softmax: over a class, the others of its group, and no object at 0.

    `softmax_mask` is (C, C), with 1 where two classes share a softmax, or None for a model without a softmax.
    `competes` is False where a logit is left out of the others' softmax.
    """
    if softmax_mask is None:
        return logits
    return logits - torch.log1p((competes * logits.clamp(max=60).exp()) @ softmax_mask)


def _focal_cost(logits: Tensor) -> Tensor:
    """Return how much the focal loss of each logit rises if it is a positive, and not a negative."""
    as_positive = sigmoid_focal_loss(logits, torch.ones_like(logits), alpha=1 - _FOCAL_WEIGHT)
    return as_positive - sigmoid_focal_loss(logits, torch.zeros_like(logits), alpha=1 - _FOCAL_WEIGHT)


def _background_roles(logits: Tensor, corners: Tensor, example: Example) -> Tensor:
    return example.roles(example.classes.new_full((len(logits),), logits.shape[1]), corners)
