"""Validation during training.

All ranks take an equal share of a bounded number of images, so none waits long enough for a collective to time out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import distributed

from unidist.data.table import Annotations, Detections
from unidist.models.cascade_rcnn.model import CascadeRCNN
from unidist.models.prediction import outputs
from unidist.models.tasks import SCORED_FLOOR, SCORED_PER_IMAGE, Detect

MOST_IMAGES = 200  # of a data set


def sample_of(split: Annotations) -> Annotations:
    count = len(split.images)
    return split.of_images(np.sort(np.random.default_rng(0).permutation(count)[:MOST_IMAGES]))


def validate(model: CascadeRCNN, split: Annotations, columns: Sequence[int], rank: int, ranks: int) -> float:
    """Return the AP, the same on every rank; NaN without boxes."""
    from unidist.scoring.scores import score

    shard = [(row, *split.image_file(row)) for row in range(rank, len(split.images), ranks)]
    parts: list[Any] = [
        Detect(list(columns), SCORED_FLOOR, SCORED_PER_IMAGE)(outputs(model.eval(), shard)) if shard else None
    ]
    model.train()
    if ranks > 1:
        own, parts = parts[0], [None] * ranks
        distributed.all_gather_object(parts, own)
    precision = score(split, Detections.concatenate([Detections(**part) for part in parts if part]))["AP"]
    return np.nan if precision is None else precision
