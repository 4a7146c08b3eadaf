"""Each head against each label's boxes. Cost alone would merge labels that never fire on each other's images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unidist.data.labels import Label
from unidist.data.table import Flags, Floats, Indices
from unidist.labelspace import Group

LEAST_AP = 0.05


def needed_ap(own: Floats, tau: float) -> Floats:
    """The AP that another head must exceed on a label's boxes, given the label's own AP."""
    return np.maximum(np.maximum(own - tau, own / 2), LEAST_AP)


@dataclass(frozen=True)
class Evidence:
    ap: Floats  # [a, b]: the AP of a's head on b's boxes; NaN where b has none
    recall: Floats  # [a, b]: the share of b's boxes that a's head finds with confidence
    boxes: Indices  # each label's validation boxes

    def convincing(self, tau: float) -> Flags:
        """[a, b]: whether a's head is nearly as good on b's boxes as b's own."""
        return self.ap > needed_ap(self.ap.diagonal(), tau)

    def cross(self, group: Group) -> Floats:
        """On each member's boxes, the best AP of the other members' heads."""
        within = self.ap[np.ix_(group, group)]
        np.fill_diagonal(within, 0)
        return within.max(axis=0)

    def pairs(self, labels: Sequence[Label], tau: float) -> list[Group]:
        """The pairs that have evidence: each head convinces on the other's boxes."""
        convincing = self.convincing(tau)
        return pairs_across_datasets(convincing & convincing.T, labels)


def pairs_across_datasets(linked: Flags, labels: Sequence[Label]) -> list[Group]:
    pairs = np.argwhere(np.triu(linked, 1)).tolist()
    return [(first, second) for first, second in pairs if labels[first].dataset != labels[second].dataset]
