"""mEAP (Appendix C): the AP that a user can expect who picks any of the classes that correspond to a label."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unidist.data.results.files import MaskResults
from unidist.data.table import Annotations, Detections
from unidist.scoring.scores import Scores, score_classes, summarise


def expected_scores(
    annotations: Annotations, detections: Detections, classes: Sequence[Sequence[int]], masks: MaskResults | None = None
) -> Scores:
    """`classes` holds, for each label, the values of `detections.label` that correspond. With none, its AP is 0."""
    rows = {own: np.flatnonzero(detections.label == own) for own in set().union(*classes)}
    total, choices = np.zeros(()), np.array([max(len(own), 1) for own in classes])
    for turn in range(choices.max(initial=1)):
        picked = [rows[own[turn]] if turn < len(own) else np.zeros(0, int) for own in classes]
        label = np.repeat(np.arange(len(classes), dtype=np.int32), [len(own) for own in picked])
        taken = np.concatenate(picked)
        found = replace(detections.take(taken), label=label)
        figures, positives = score_classes(annotations, found, masks and masks.take(taken))
        total = total + figures  # A label that has had all its turns adds 0.
    return summarise(annotations, total / choices[:, None, None, None], positives)
