"""The two ways to form the detector of a merged class, on one validation set."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from unidist.data.table import Detections, Floats, Indices, joined_arrays, run_starts
from unidist.labelspace import Group
from unidist.scoring import NMS_IOU
from unidist.scoring.kernels import rank, survives_nms


class ClassDetections(NamedTuple):
    """One class's detections, as columns."""

    image: Indices
    xywh: Floats
    score: Floats


_NOTHING = ClassDetections(np.zeros(0, np.int32), np.zeros((0, 4)), np.zeros(0))


def _after_nms(image: Indices, xywh: NDArray[Any], score: Floats) -> ClassDetections:
    """Return the detections that survive NMS, best first."""
    order = rank(image, score)
    image, xywh = image[order], xywh.take(order, axis=0).astype(np.float64, copy=False)
    kept = np.flatnonzero(survives_nms(image, xywh, NMS_IOU))
    return ClassDetections(image[kept], xywh.take(kept, axis=0), score[order[kept]])


@dataclass(frozen=True)
class UnionDetector:
    """Pool the members' detections. This works on any detector's output."""

    pieces: list[list[ClassDetections]]  # each label's detections, in one piece for each part that has any

    @classmethod
    def of(cls, parts: Iterable[Detections], labels: int) -> Self:
        """Sort the detections by label. `labels` is the number of labels."""
        pieces: list[list[ClassDetections]] = [[] for _ in range(labels)]
        for part in parts:
            # NumPy sorts 16-bit keys by radix, in linear time.
            part = part.take(np.argsort(part.label.astype(np.min_scalar_type(labels)), kind="stable"))
            first = run_starts(part.label, labels)
            for label in np.flatnonzero(np.diff(first)):
                rows = slice(first[label], first[label + 1])
                pieces[label].append(ClassDetections(part.image[rows], part.xywh[rows], part.score[rows]))
        return cls(pieces)

    def detect(self, group: Group) -> ClassDetections:
        """Return the detections of the class that merges the group, best first."""
        pieces = [piece for member in group for piece in self.pieces[member]] or [_NOTHING]
        if len(pieces) == 1:
            return _after_nms(*pieces[0])
        image, xywh, score = (np.concatenate(column) for column in zip(*pieces, strict=True))
        return _after_nms(image, xywh, score)


@dataclass(frozen=True)
class MeanDetector:
    """Average the members' logits, which is what averaging their rows of the classifier does."""

    arrays: Mapping[str, NDArray[Any]]  # `k/image`, `k/xywh` and `k/logits` for component k
    places: Mapping[int, tuple[int, int]]  # each label's component, and its column there
    score_floor: float

    @classmethod
    def of(cls, shards: Sequence[Mapping[str, NDArray[Any]]], components: Sequence[Group], score_floor: float) -> Self:
        """Join the shards of logits. A component is a connected set of labels, within which groups are formed."""
        arrays = joined_arrays(shards)
        for array in arrays.values():
            array.setflags(write=False)
        places = {
            label: (number, column) for number, members in enumerate(components) for column, label in enumerate(members)
        }
        return cls(arrays, places, score_floor)

    def detect(self, group: Group) -> ClassDetections:
        """Return the detections of the class that merges the group, best first."""
        component = self.places[group[0]][0]
        image, xywh, logits = (self.arrays[f"{component}/{name}"] for name in ("image", "xywh", "logits"))
        score = _mean_scores(logits, np.array([self.places[member][1] for member in group]))
        rows = np.flatnonzero(score > self.score_floor)
        return _after_nms(image[rows], xywh.take(rows, axis=0), score[rows])


@njit(cache=True, nogil=True, error_model="numpy")
def _mean_scores(logits: NDArray[np.float32], columns: Indices) -> Floats:
    """Score each box by the mean over stages of sigmoid(mean over `columns`). `logits` is (boxes, stages, labels)."""
    boxes, stages, _ = logits.shape
    scores = np.zeros(boxes)
    for box in range(boxes):
        for stage in range(stages):
            total = 0.0
            for column in columns:
                total += logits[box, stage, column]
            scores[box] += 1 / (1 + np.exp(-total / len(columns)))
        scores[box] /= stages
    return scores
