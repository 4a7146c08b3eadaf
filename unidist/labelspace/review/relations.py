"""Likely parents and children across data sets by a detector's word, such as animal over cat.

AP alone cannot say which is the parent: among cats and dogs, an animal head's AP on cats is the share
of cats, and so is a cat head's AP on animals. What differs is how much of the other each one finds.
"""

from collections.abc import Sequence

import numpy as np

from unidist.data.labels import Label, references
from unidist.labelspace import Group
from unidist.labelspace.costs.evidence import Evidence
from unidist.parsing.csv_files import csv_bytes

_FEWEST_BOXES = 5
_LEAST_OWN_RECALL = 0.3
_PARENT_COVERS = 0.7  # of what the child's own head finds
_CHILD_COVERS = 0.75  # at most, of what the parent covers


def find_relations(evidence: Evidence, labels: Sequence[Label], tau: float) -> list[tuple[int, int]]:
    """Return (parent, child) pairs, among those without evidence for a merge."""
    own_recall = evidence.recall.diagonal()
    judged = (evidence.boxes >= _FEWEST_BOXES) & (own_recall >= _LEAST_OWN_RECALL)
    # At [a, b]: how many of b's boxes a's head finds, as a share of those that b's own head finds.
    covers = np.minimum(evidence.recall / np.where(judged, own_recall, np.nan), 1)
    convincing = evidence.convincing(tau)
    likely = (covers >= _PARENT_COVERS) & (_CHILD_COVERS * covers >= covers.T) & ~(convincing & convincing.T)
    return [
        (parent, child)
        for parent, child in np.argwhere(likely).tolist()
        if labels[parent].dataset != labels[child].dataset
    ]


def relations_bytes(related: Sequence[Group], evidence: Evidence | None, labels: Sequence[Label]) -> bytes:
    """Return relations.csv, for (parent, child) pairs. It has figures only if there is a detector's evidence."""
    names = references(labels)
    rows = []
    for parent, child in related:
        cells = [""] * 4
        if evidence is not None:
            ap, recall = evidence.ap, evidence.recall
            figures = ap[parent, child], ap[child, parent], recall[parent, child], recall[child, parent]
            cells = [f"{figure:.4f}" for figure in figures]
        rows.append([names[parent], names[child], *cells])
    header = [
        "parent",
        "child",
        "parent_ap_on_child",
        "child_ap_on_parent",
        "parent_recall_on_child",
        "child_recall_on_parent",
    ]
    return csv_bytes(header, rows)
