"""How well the detector of each label does on the boxes of every other label.

Cost alone would merge two unrelated labels that never fire on each other's images, because that loses no AP.
So a merge also needs evidence that each label's detector finds the other label's objects.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unidist.data.labels import Label
from unidist.data.table import Flags, Floats, Indices
from unidist.labelspace import Group

LEAST_AP = 0.05
LEARNT_AP = 0.5  # on its own label, from which a head has learnt enough to be believed
FEWEST_BOXES = 10  # on which an AP says something


def needed_ap(own_ap: Floats, tau: float) -> Floats:
    """Return the AP that another head must exceed on a label's boxes, given the AP of the label's own head."""
    return np.maximum(np.maximum(own_ap - tau, own_ap / 2), LEAST_AP)


@dataclass(frozen=True)
class Evidence:
    """Every label's head, scored against every label's validation boxes."""

    ap: Floats  # (labels, labels): at [a, b], the AP of a's head on b's boxes; NaN where b has none
    recall: Floats  # (labels, labels): at [a, b], the share of b's boxes that a's head finds with confidence
    boxes: Indices  # (labels,): the number of validation boxes

    def convincing(self, tau: float) -> Flags:
        """Return (labels, labels): at [a, b], whether a's head is nearly as good on b's boxes as b's own head."""
        return self.ap > needed_ap(self.ap.diagonal(), tau)

    def cross_aps(self, group: Group) -> Floats:
        """Return, for each member, the best AP that another member's head reaches on its boxes."""
        within = self.ap[np.ix_(group, group)]
        np.fill_diagonal(within, 0)
        return within.max(axis=0)

    def pairs(self, labels: Sequence[Label], tau: float) -> list[Group]:
        """Return the pairs that have evidence: each one's head is convincing on the other's boxes."""
        convincing = self.convincing(tau)
        return pairs_across_datasets(convincing & convincing.T, labels)


def pairs_across_datasets(linked: Flags, labels: Sequence[Label]) -> list[Group]:
    """Return the pairs (a, b) of labels from different data sets for which a < b and `linked[a, b]`."""
    pairs = np.argwhere(np.triu(linked, 1)).tolist()
    return [(first, second) for first, second in pairs if labels[first].dataset != labels[second].dataset]
