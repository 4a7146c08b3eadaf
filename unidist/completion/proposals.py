"""Filling a split's gaps with a model's detections. No box that a person drew is replaced, moved or repeated."""

from collections.abc import Mapping

import numpy as np

from unidist.completion.calibration import Band
from unidist.completion.overlaps import SAME_OBJECT_IOU, Overlaps, overlaps
from unidist.data.table import Detections, Flags
from unidist.data.targets import EVERYWHERE, Targets
from unidist.labelspace.space import LabelSpace
from unidist.scoring.kernels import survives_nms


def open_classes(targets: Targets, space: LabelSpace) -> list[int]:
    """Return the classes that some or all of a split's images do not judge."""
    return sorted(set(range(len(space.classes))) - set(targets.classes[targets.coverage == EVERYWHERE].tolist()))


def candidates(targets: Targets, found: Detections, space: LabelSpace) -> Detections:
    """Return the detections that would add or refine a box, if they were sure."""
    found = found.take(np.flatnonzero(~targets.judges(found.image, found.label)))
    is_new, is_on_a_box, on_parents = _place(targets, found, _is_above(space))
    return found.take(np.union1d(np.flatnonzero(is_new & ~is_on_a_box), on_parents.detection))


def complete(targets: Targets, found: Detections, bands: Mapping[int, Band], space: LabelSpace) -> Targets:
    """Return the targets with proposed boxes, refined labels and regions to ignore.

    Each class that has a band is then judged everywhere. `found.label` holds classes of `space`.
    """
    is_above = _is_above(space)
    doubtful, sure = np.array([bands.get(class_id, (np.inf, np.inf)) for class_id in range(len(is_above))]).T
    found = found.take(np.flatnonzero(found.score >= doubtful[found.label]))
    found = found.take(np.flatnonzero(~targets.judges(found.image, found.label)))
    is_new, is_on_a_box, on_parents = _place(targets, found, is_above)
    is_sure = found.score >= sure[found.label]
    refining = on_parents.take(np.flatnonzero(is_sure[on_parents.detection]))
    is_sure &= ~is_on_a_box

    depth = is_above.sum(axis=1)[found.label]
    order = np.lexsort((-found.score, -depth, ~is_sure))  # One object gets one box, of the narrowest sure class.
    order = order[is_new[order]]
    order = np.sort(order[survives_nms(found.image[order], found.xywh[order], SAME_OBJECT_IOU)])

    filled = {class_id: space.classes[class_id].name for class_id in open_classes(targets, space) if class_id in bands}
    targets = _refined(targets.with_classes(filled, EVERYWHERE), refining, found, is_above)
    targets = targets.with_boxes(found.take(order[is_sure[order]]))
    return targets.with_boxes(found.take(order[~is_sure[order]]), to_ignore=True)


def without(found: Detections, rejected: Detections) -> Detections:
    """Leave out the detections that lie on a rejected box of their class."""
    pairs = overlaps(found, rejected)
    is_rejected = pairs.detections(found.label[pairs.detection] == rejected.label[pairs.box], len(found))
    return found.take(np.flatnonzero(~is_rejected))


def _is_above(space: LabelSpace) -> Flags:
    """Return flags that are set at [child, ancestor]."""
    is_above = np.zeros((len(space.classes),) * 2, bool)
    for child, ancestors in enumerate(space.ancestors()):
        is_above[child, list(ancestors)] = True
    return is_above


def _place(targets: Targets, found: Detections, is_above: Flags) -> tuple[Flags, Flags, Overlaps]:
    """Return which detections show a new object, which overlap a drawn box, and where one lies on its parent's."""
    boxes = targets.annotations.boxes
    pairs = overlaps(found, boxes)
    detected, drawn = found.label[pairs.detection], targets.classes[boxes.label[pairs.box]]
    is_kin = (detected == drawn) | is_above[detected, drawn] | is_above[drawn, detected]
    is_object = ~boxes.crowd[pairs.box]
    is_repeat = pairs.detections(is_kin | (is_object & (pairs.iou >= SAME_OBJECT_IOU)), len(found))
    # Where every animal has a box, a cat that has none is a mistake.
    has_judged_parent = is_above[:, targets.classes[targets.coverage == EVERYWHERE]].any(axis=1)
    return (
        ~is_repeat & ~has_judged_parent[found.label],
        pairs.detections(is_object, len(found)),
        pairs.take(np.flatnonzero(is_object & is_above[detected, drawn] & ~targets.is_accepted[pairs.box])),
    )


def _refined(targets: Targets, pairs: Overlaps, found: Detections, is_above: Flags) -> Targets:
    """Give each box of a parent the narrowest, and then the surest, of the children that were found on it."""
    depth = is_above.sum(axis=1)[found.label[pairs.detection]]
    pairs = pairs.take(np.lexsort((-pairs.iou, -found.score[pairs.detection], -depth)))
    rows, best = np.unique(pairs.box, return_index=True)
    return targets.refined(rows, found.take(pairs.detection[best]))
