"""The score from which a class's detections should be believed: the one with the best F1 at an IoU of 0.5."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from unidist.data.table import Annotations, Detections, Flags, Floats, run_starts
from unidist.scoring import USUAL_THRESHOLD
from unidist.scoring.kernels import HIT, IGNORED, match, rank
from unidist.scoring.truth import index_truth

_FEWEST_BOXES = 10


class Judged(NamedTuple):
    """One label's detections on one split."""

    scores: Floats
    is_hit: Flags
    positives: int


def judge(split: Annotations, detections: Detections) -> list[Judged]:
    """Match each label's detections with its boxes."""
    truth = index_truth(split)
    order = rank(detections.image, detections.score)
    detections = detections.take(order[np.argsort(detections.label[order], kind="stable")])
    first = run_starts(detections.label, len(split.labels))
    judged = []
    for label in range(len(split.labels)):
        found = detections.take(np.arange(first[label], first[label + 1]))
        outcomes = match(truth, label, found.image, found.xywh, 0.5)
        counts = outcomes != IGNORED
        judged.append(Judged(found.score[counts], outcomes[counts] == HIT, int(truth.positives[label])))
    return judged


def class_thresholds(judged: Iterable[tuple[int, Judged]], classes: int) -> list[float]:
    """Return a threshold for each class, from its labels' detections.

    A class with too few boxes to go by gets the threshold that is best for all classes together.
    """
    by_class: dict[int, list[Judged]] = defaultdict(list)
    for class_id, part in judged:
        by_class[class_id].append(part)
    common = best_threshold([part for parts in by_class.values() for part in parts]) or USUAL_THRESHOLD
    return [best_threshold(by_class[class_id]) or common for class_id in range(classes)]


def best_threshold(parts: Sequence[Judged]) -> float | None:
    """Return the middle of the gap between the scores that the best F1 keeps and drops; None without evidence."""
    positives = sum(part.positives for part in parts)
    if positives < _FEWEST_BOXES or not any(part.is_hit.any() for part in parts):
        return None
    levels, level = np.unique(np.concatenate([part.scores for part in parts]), return_inverse=True)
    hits = np.bincount(level, np.concatenate([part.is_hit for part in parts]))
    f1 = 2 * np.cumsum(hits[::-1]) / (np.cumsum(np.bincount(level)[::-1]) + positives)
    falling = np.append(levels[::-1], 0)
    return float(falling[f1.argmax() : f1.argmax() + 2].mean())
