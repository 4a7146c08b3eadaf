"""The witness that asks a detector: does each label's head find the other's boxes, and what AP would a merge lose?"""

from collections.abc import Mapping, Sequence

import numpy as np

from unidist.data.labels import Label
from unidist.data.table import Flags, Floats
from unidist.labelspace import Group
from unidist.labelspace.costs.evidence import FEWEST_BOXES, LEARNT_AP, Evidence
from unidist.labelspace.witnesses.votes import UNRELATED, Witness

# A head knows only its own data set, and takes a buffalo for a cow. So its vote is one that two others can overrule.
_STRONGEST_VOTE = 3.0
_COSTLY_MERGE_VOTE = -1.0
_PARENT_VOTE = 1.0
_FIRES = 0.3  # the share of a label's boxes from which a head is said to fire on it


def heads_witness(
    evidence: Evidence, support: Mapping[Group, float], labels: Sequence[Label], names: Sequence[str], fixed: int = 0
) -> Witness:
    """Return the detector's word.

    Args:
        support: for each pair with evidence, the share of resamples in which merging it pays.
        fixed: so many first labels are an earlier run's classes. They have heads and no boxes.
    """
    own_ap = evidence.ap.diagonal()
    abstains = {}
    for label in range(fixed, len(labels)):
        if evidence.boxes[label] < FEWEST_BOXES:
            abstains[label] = f"{names[label]} has only {evidence.boxes[label]} validation boxes"
        elif not own_ap[label] >= LEARNT_AP:
            abstains[label] = f"that of {names[label]} has learnt too little (AP {own_ap[label]:.2f})"
    is_trusted = ~np.isin(np.arange(len(labels)), list(abstains))

    reached = np.minimum(evidence.ap / np.where(is_trusted, own_ap, np.nan), 1)
    is_indiscriminate = _fires_on_most_others(evidence, labels)
    speaks = np.outer(is_trusted, is_trusted) & ~is_indiscriminate & ~is_indiscriminate.T
    similarity = np.where(speaks, np.fmin(reached, reached.T), np.nan)

    paying = np.full(similarity.shape, np.nan)
    for (first, second), share in support.items():
        paying[first, second] = paying[second, first] = share
    has_evidence = ~np.isnan(paying) & speaks
    for_merge = _COSTLY_MERGE_VOTE + (_STRONGEST_VOTE - _COSTLY_MERGE_VOTE) * paying
    against = -_STRONGEST_VOTE * _transfer(has_evidence, labels) * np.maximum(1 - 2 * similarity, 0)
    votes = np.nan_to_num(np.where(has_evidence, for_merge, against))
    return Witness("heads", similarity, votes, abstains, "one of them fires on most things in the other's data set")


def heads_parent_votes(
    evidence: Evidence, relations: Sequence[tuple[int, int]], witness: Witness, labels: Sequence[Label]
) -> Floats:
    """Return votes at [child, parent] for the (parent, child) `relations` between heads that can be trusted.

    A head that fires on every label of the child's data set could be anything's parent, and is nothing's.
    """
    votes = np.full(evidence.ap.shape, UNRELATED)
    datasets = np.array([label.dataset for label in labels])
    for parent, child in relations:
        spares_some = (evidence.recall[parent, datasets == datasets[child]] < _FIRES).any()
        if spares_some and witness.abstains.keys().isdisjoint((parent, child)):
            votes[child, parent] = _PARENT_VOTE
    return votes


def _fires_on_most_others(evidence: Evidence, labels: Sequence[Label]) -> Flags:
    """Return (labels, labels): at [a, b], whether a's head fires on b and on most other labels of b's data set."""
    fires = evidence.recall >= _FIRES
    datasets = np.array([label.dataset for label in labels])
    is_sibling = (datasets[:, None] == datasets) & (evidence.boxes > 0)[:, None] & ~np.eye(len(labels), dtype=bool)
    return fires & (fires @ is_sibling.astype(float) > is_sibling.sum(axis=0) / 2)


def _transfer(has_evidence: Flags, labels: Sequence[Label]) -> Floats:
    """Return (labels, labels), from 0 to 1: how well heads are known to carry over between two labels' data sets.

    Where the images differ much, no head finds its own things in the other set, and a miss says nothing.
    """
    datasets = np.array([label.dataset for label in labels])
    members = (np.unique(datasets)[:, None] == datasets).astype(float)
    pairs_with_evidence = members.T @ (members @ has_evidence @ members.T) @ members
    return pairs_with_evidence / (pairs_with_evidence + 1)
