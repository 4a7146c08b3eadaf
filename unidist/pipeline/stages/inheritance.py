"""What a training takes over from a trained detector besides its weights: rows for new labels, and boxes for old."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from unidist.console import log
from unidist.data.labels import Label
from unidist.data.table import Annotations, Boxes, Detections, Floats, renumbered
from unidist.data.top_up import top_up_images
from unidist.labelspace.costs.evidence import LEAST_AP
from unidist.labelspace.space import LabelSpace
from unidist.labelspace.witnesses.names import compare_names
from unidist.models.tasks import Detect
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.models import ModelStage
from unidist.pipeline.stages.predictions import predict_split, read_detections
from unidist.pipeline.workspace import Workspace
from unidist.scoring import NMS_IOU

_SCORE_FLOOR, _SURE_SCORE = 0.05, 0.7
_BOXES_TO_JUDGE_BY = 200  # of each label
_BOXES_WORTH_A_NAME = 3


def inherited_rows(workspace: Workspace, data: CheckedData, teacher: ModelStage, space: LabelSpace) -> list[list[int]]:
    """Return the rows of `teacher` that each class of `space` starts from: those that find its training boxes best."""
    row_of: dict[Label, int] = {}
    for split in data.splits("train").values():
        fit = _fit(workspace, data, teacher, split)
        row_of |= {
            label: int(row.argmax()) for label, row in zip(split.labels, fit, strict=True) if row.max() > LEAST_AP
        }
    log.info("%d labels start from a class of the trained model, which finds their boxes.", len(row_of))
    kept = dict(zip(teacher.space.labels, teacher.space.class_ids(teacher.space.labels), strict=True))
    return [
        [kept[member] for member in unified.members if member in kept]
        or sorted({row_of[member] for member in unified.members if member in row_of})
        for unified in space.classes
    ]


def with_teachers_boxes(
    workspace: Workspace, data: CheckedData, teacher: ModelStage, split: Annotations, kept: Sequence[Label]
) -> Annotations:
    """Return the split with the teacher's `kept` labels after its own, and their sure boxes where it has none."""
    from unidist.scoring.kernels import survives_nms

    position = np.full(len(teacher.space.classes), -1)
    position[teacher.space.class_ids(kept)] = len(split.labels) + np.arange(len(kept))
    found = renumbered(_detections(workspace, data, teacher, split), "label", position)
    found, given = found.take(np.flatnonzero(found.score > _SURE_SCORE)), split.boxes
    image, xywh = np.concatenate([given.image, found.image]), np.concatenate([given.xywh, found.xywh])
    unknown, no_flags = pa.nulls(len(image)), np.zeros(len(found), bool)
    boxes = Boxes(
        image=image,
        label=np.concatenate([given.label, found.label]),
        xywh=xywh,
        crowd=np.concatenate([given.crowd, no_flags]),
        ignore=np.concatenate([given.ignore, no_flags]),
        id=unknown,
        mask=unknown,
        area=np.full(len(image), np.nan),
    )
    stays = survives_nms(image, xywh, NMS_IOU) | (np.arange(len(image)) < len(given))
    return replace(split, labels=(*split.labels, *kept), boxes=boxes.take(np.flatnonzero(stays)))


def _fit(workspace: Workspace, data: CheckedData, teacher: ModelStage, split: Annotations) -> Floats:
    """Return (labels, the teacher's classes): each class's AP50 on each label. With few boxes, a name counts too."""
    from unidist.scoring.kernels import against_all_labels, rank
    from unidist.scoring.truth import index_truth

    if not teacher.has_frozen_backbone:  # Otherwise, all images are encoded anyway.
        split = top_up_images(split.of_images(np.zeros(0, int)), split, _BOXES_TO_JUDGE_BY)
    found, truth = _detections(workspace, data, teacher, split), index_truth(split)
    found = found.take(rank(found.image, found.score))
    aps = [
        against_all_labels(truth, found.image[found.label == row], found.xywh[found.label == row], 0.5, 0)[0]
        for row in range(len(teacher.space.classes))
    ]
    classes = [Label("", str(row), unified.name) for row, unified in enumerate(teacher.space.classes)]
    has_same_name = compare_names([*split.labels, *classes], None)[: len(split.labels), len(split.labels) :] == 1
    worth_of_name = _BOXES_WORTH_A_NAME / (_BOXES_WORTH_A_NAME + truth.positives)
    return np.nan_to_num(np.transpose(aps)) + has_same_name * worth_of_name[:, None]


def _detections(workspace: Workspace, data: CheckedData, teacher: ModelStage, split: Annotations) -> Detections:
    task = Detect(list(range(len(teacher.space.classes))), _SCORE_FLOOR)
    return read_detections(predict_split(workspace, data, teacher, split, task))
