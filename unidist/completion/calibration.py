"""What a detection's score is worth, measured on validation sets that label its class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unidist.data.table import Floats, Indices
from unidist.scoring.thresholds import Judged

_DOUBTFUL_PRECISION = 0.5
_FEWEST_HITS = 5
_FAINTEST_HITS = 0.1  # as a share of all


class Band(NamedTuple):
    """From `sure` up a detection is taken for an object, and below `doubtful` for background."""

    doubtful: float
    sure: float


def calibrate(parts: Sequence[Judged], precision: float) -> Band | None:
    """Return the lowest scores that keep a precision, or None if no score does.

    One more miss is counted than was seen, so that a few lucky hits prove nothing.
    """
    if not any(part.is_hit.any() for part in parts):
        return None
    levels, level = np.unique(np.concatenate([part.scores for part in parts]), return_inverse=True)
    hits = np.bincount(level, np.concatenate([part.is_hit for part in parts]))
    reached = _from_the_top(hits) / (_from_the_top(np.bincount(level)) + 1)
    sure, doubtful = (levels[(reached >= wanted) & (hits > 0)] for wanted in (precision, _DOUBTFUL_PRECISION))
    return Band(min([sure[0], *doubtful[:1]]), sure[0]) if len(sure) else None


def confidence(judged: Judged, scores: Floats) -> Floats:
    """Return how far to trust detections that contradict the labels, from 0 to 1.

    It grows with their rank among the detector's hits, up to the precision of the better half of those. It is 0 among
    the faintest hits, and at scores at which the detector is wrong more often than right.
    """
    of_hits, band = np.sort(judged.scores[judged.is_hit]), calibrate([judged], _DOUBTFUL_PRECISION)
    if len(of_hits) < _FEWEST_HITS or band is None:
        return np.zeros(len(scores))
    rank = np.searchsorted(of_hits, scores, side="right") / len(of_hits)
    is_trusted = (rank > _FAINTEST_HITS) & (scores >= band.sure)
    return is_trusted * rank**2 * judged.is_hit[judged.scores >= np.median(of_hits)].mean()


def _from_the_top(counts: Floats | Indices) -> Floats:
    return np.cumsum(counts[::-1])[::-1]
