"""How many proposals, queries and detections an image gets. They grow where the data are crowded."""

import math
from bisect import bisect_left

import numpy as np

from unidist.data.table import Annotations, Indices

USUAL_DETECTIONS = 300  # as in the paper's evaluation
# For each object. Several proposals fall on one object, and it is detected under several classes.
DETECTIONS_PER_OBJECT, _PROPOSALS_PER_OBJECT, _QUERIES_PER_OBJECT = 3, 4, 1.25
_OUTLYING_SHARE = 0.01  # of a split's objects, so that a few images among very many do not slow down all


def objects_per_image(split: Annotations) -> int:
    """Return the least limit on the objects of an image that cuts off at most 1% of the split's objects."""
    counts = _object_counts(split)
    allowed = _OUTLYING_SHARE * counts.sum()
    return bisect_left(range(counts.max()), True, key=lambda limit: (counts - limit).clip(min=0).sum() <= allowed)


def scored_per_image(split: Annotations) -> int:
    """Return how many detections of an image are kept in order to score a split."""
    if split.protocol == "lvis":  # It counts no more.
        return USUAL_DETECTIONS
    return max(USUAL_DETECTIONS, DETECTIONS_PER_OBJECT * objects_per_image(split), int(_object_counts(split).max()))


def proposals_for(objects: int) -> int:
    """Return the proposals that a Cascade R-CNN needs for so many objects."""
    return _PROPOSALS_PER_OBJECT * objects


def queries_for(objects: int) -> int:
    """Return the queries that a model of the DETR family needs for so many objects."""
    return math.ceil(_QUERIES_PER_OBJECT * objects)


def _object_counts(split: Annotations) -> Indices:
    return np.bincount(split.boxes.image[~split.boxes.crowd], minlength=1)
