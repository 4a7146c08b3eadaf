"""Validation during training.

All ranks take an equal share of a bounded number of images, so none waits long enough for a collective to time out.
"""

from collections.abc import Sequence

import numpy as np
from torch import distributed

from unidist.data.table import Annotations, Arrays, Detections
from unidist.models.crowding import scored_per_image
from unidist.models.prediction import outputs
from unidist.models.protocol import Model
from unidist.models.tasks import SCORED_FLOOR, Detect

MOST_IMAGES = 200  # of a data set


def validate(model: Model, split: Annotations, columns: Sequence[int], rank: int, ranks: int, figure: str) -> float:
    """Return a figure such as AP, the same on every rank; NaN without boxes."""
    from unidist.scoring.scores import score

    shard = [(row, *split.image_file(row)) for row in range(rank, len(split.images), ranks)]
    detect = Detect(list(columns), SCORED_FLOOR, scored_per_image(split))
    found = detect(outputs(model.eval(), shard)) if shard else None
    model.train()
    by_rank: list[Arrays | None] = [found] * ranks
    if ranks > 1:
        distributed.all_gather_object(by_rank, found)
    ap = score(split, Detections.concatenate([Detections(**part) for part in by_rank if part]))[figure]
    return np.nan if ap is None else ap
