"""review.csv: the pairs of labels that a person should look at, merged or not."""

import numpy as np

from unidist.labelspace import Group
from unidist.labelspace.costs.evidence import pairs_across_datasets
from unidist.labelspace.review.cases import Review
from unidist.parsing.csv_files import csv_bytes


def unsure_pairs(review: Review) -> list[Group]:
    """Return the pairs that the witnesses are unsure of and no rule settles, the closest vote first."""
    jury, labels = review.findings.jury, review.findings.labels
    assert jury is not None
    class_of = np.array(review.space.class_ids(labels))
    is_merged = class_of[:, None] == class_of
    is_unsure = np.where(is_merged, jury.doubts_merge, jury.doubts_separation)
    for group in (*review.rules.forced, *review.rules.forbidden):
        is_unsure[np.ix_(group, group)] = False
    support = np.where(is_merged, jury.votes, -jury.votes)  # for what was decided
    return sorted(pairs_across_datasets(is_unsure, labels), key=lambda pair: support[pair])


def review_bytes(review: Review) -> bytes:
    jury, names = review.findings.jury, review.findings.names
    assert jury is not None
    class_of = review.space.class_ids(review.findings.labels)
    rows = (
        [
            names[first],
            names[second],
            "merged" if class_of[first] == class_of[second] else "apart",
            "; ".join(jury.statements(first, second)),
        ]
        for first, second in unsure_pairs(review)
    )
    return csv_bytes(["first", "second", "decision", "reason"], rows)
