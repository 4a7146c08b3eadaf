"""When the detector has a say, and when it abstains."""

import numpy as np
import pytest

from tests.witnesses.planted import decide, labels_of, plant
from unidist.data.labels import references
from unidist.labelspace.costs.evidence import Evidence
from unidist.labelspace.witnesses.heads import heads_parent_votes, heads_witness
from unidist.labelspace.witnesses.voting import collect_votes

SETS = {"a": {"1": "c", "2": "d"}, "b": {"1": "c", "2": "e", "3": "f"}}
LABELS = labels_of(SETS)


def measured(finds, own_ap=0.9, boxes=30):
    """`finds` holds (head, label) for each head that finds another label's boxes as well as their own head does."""
    ap = np.eye(len(LABELS)) * own_ap
    for head, label in finds:
        ap[head, label] = own_ap
    return Evidence(ap, ap, np.full(len(LABELS), boxes))


def witness(evidence, pair=(0, 2)):
    return heads_witness(evidence, {pair: 1.0}, LABELS, references(LABELS))


def test_heads_that_find_each_others_boxes_merge_their_labels():
    assert decide(LABELS, collect_votes(LABELS, None, None, witness(measured([(0, 2), (2, 0)])))).merged == ["a:1 b:1"]


@pytest.mark.parametrize(
    ("evidence", "reason"),
    [
        (measured([(0, 2), (2, 0)], own_ap=0.2), "that of a:1 has learnt too little (AP 0.20)"),
        (measured([(0, 2), (2, 0)], boxes=4), "a:1 has only 4 validation boxes"),
        (measured([(0, 2), (0, 3), (0, 4), (2, 0)]), "fires on most things in the other's data set"),
    ],
)
def test_a_head_that_cannot_be_trusted_abstains(evidence, reason):
    heads = witness(evidence)
    assert (heads.votes[0, 2], reason in heads.statement(0, 2)) == (0, True), heads.statement(0, 2)


def test_a_head_that_fires_on_everything_is_no_parent():
    def is_parent(children):
        evidence = measured([(0, child) for child in children])
        return heads_parent_votes(evidence, [(0, child) for child in children], witness(evidence), LABELS)[2, 0] > 0

    assert (is_parent([2, 3]), is_parent([2, 3, 4])) == (True, False)


def test_the_crops_overrule_heads_that_confuse_two_things_and_the_pair_is_listed():
    heads = witness(measured([(1, 3), (3, 1)]), pair=(1, 3))
    found = decide(LABELS, collect_votes(*plant(SETS), None, heads))
    assert (found.merged, ("a:2", "b:2", False) in found.unsure) == (["a:1 b:1"], True)
