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
    """Score each label by the mean over its classes. A label without any gets an AP of 0.

    `classes` holds, for each label, the values of `detections.label` that correspond to it.
    """
    rows_of_class = {index: np.flatnonzero(detections.label == index) for index in set().union(*classes)}
    choice_counts = np.array([max(len(choices), 1) for choices in classes])
    total = np.zeros(())
    for turn in range(choice_counts.max(initial=1)):  # In turn k, each label gets the detections of its k-th class.
        picked = [rows_of_class[choices[turn]] if turn < len(choices) else np.zeros(0, int) for choices in classes]
        label = np.repeat(np.arange(len(classes), dtype=np.int32), [len(rows) for rows in picked])
        rows = np.concatenate(picked)
        relabelled = replace(detections.take(rows), label=label)
        figures, positives = score_classes(annotations, relabelled, None if masks is None else masks.take(rows))
        total = total + figures  # A label that has had all its turns adds 0.
    return summarise(annotations, total / choice_counts[:, None, None, None], positives)
