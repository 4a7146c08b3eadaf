from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from tests.uml.planted import biased_examples, stacked
from unidist.uml.examples.preparation import Preparation
from unidist.uml.examples.table import Examples, split
from unidist.uml.neighbours import diversity, nearest, winners
from unidist.uml.sweep.methods import Fit
from unidist.uml.sweep.result import bias_matrix
from unidist.uml.sweep.selection import Classifier, accuracy, advantage, choose, towards_identity


def examples(domains=("farm", "lab"), per_class=16):
    features, classes, homes = stacked(biased_examples(domains, per_class))
    return Examples(features, classes, homes, np.arange(len(classes)).astype(str))


@given(st.lists(st.integers(0, 3), min_size=1, max_size=9))
def test_the_vote_at_every_k_goes_to_the_commonest_class_and_then_to_the_nearest(votes):
    expected = [Counter(votes[:k]).most_common(1)[0][0] for k in range(1, len(votes) + 1)]
    assert winners(np.array([votes])).tolist() == [expected]


def test_neighbours_are_the_nearest_in_order():
    gallery, queries = np.split(np.random.default_rng(0).normal(size=(700, 3)), [40])
    for count in (7, 99):
        assert (nearest(gallery, queries, count) == cdist(queries, gallery).argsort(axis=1)[:, :count]).all()


def test_diversity_is_the_share_of_other_domains_among_neighbours_of_the_same_class():
    classes, domains = np.array(list("aaaab")), np.array(list("xxyyx"))
    apart, mixed = np.array([[0], [1], [10], [11], [0.5]]), np.array([[0], [10], [1], [11], [0.5]])
    # k' is 2. Apart, each has its one housemate first; mixed, the outer two have no housemate among theirs.
    assert diversity(apart, classes, domains) == 0.5
    assert diversity(np.array([[0], [10], [4], [5], [0.5]]), classes, domains) == 0.75
    assert diversity(mixed, classes, np.array(list("xxxxx"))) == 0


def test_splits_are_disjoint_nested_and_independent_of_other_domains():
    both = examples()
    small, large = (split(both, 1, per_class, 3) for per_class in (2, 99))
    assert [len(part) for part in small] == [12, 18, 18]
    assert sorted(np.concatenate(large)) == list(range(len(both)))
    assert set(small.train) < set(large.train)
    assert (small.test == large.test).all()
    assert (split(both.where(both.domains == "farm"), 1, 2, 3).test == small.test[:9]).all()
    assert set(split(both, 2, 2, 3).test) != set(small.test)


@pytest.mark.parametrize(
    ("features", "kind", "expected"),
    [
        ([[1, 3], [4, 0], [0, 0]], "sqrt", [[0.5, 0.75**0.5], [1, 0], [0, 0]]),
        ([[3, 4], [-1, 0], [0, 0.5]], "l2", [[0.6, 0.8], [-1, 0], [0, 1]]),
    ],
)
def test_preparation_normalises_centres_and_scales_but_does_not_whiten(features, kind, expected):
    preparation = Preparation.fit(np.array(features, np.float32), "auto", 100)
    points = preparation(np.array(features, np.float32))
    assert preparation.normalisation == kind
    assert points.mean(axis=0) == pytest.approx(0)
    assert np.square(points).sum(axis=1).mean() == pytest.approx(1)
    assert pdist(points) / pdist(points)[0] == pytest.approx(pdist(expected) / pdist(expected)[0])


def test_a_mixture_gives_the_identity_its_share_whatever_the_scale_of_the_fit():
    train = examples()
    first_axis = train.features[:, :1] / train.features[:, 0].std()
    mixed = train.features @ towards_identity(7 * np.eye(8)[:1], train, 0.25).T
    assert pdist(mixed) ** 2 == pytest.approx(0.75 * pdist(first_axis) ** 2 + 0.25 * pdist(train.features) ** 2)


def test_a_mixture_is_chosen_where_the_fit_has_lost_what_matters():
    train, validation = examples(["farm"]), examples(["farm"], per_class=15)
    useless = np.eye(8)[-1:]
    alone, mixed = (choose(Fit(useless), train, validation, 5, shares) for shares in ([0], [0, 0.9]))
    assert (mixed.identity_share, mixed.accuracy > alone.accuracy + 0.1) == (0.9, True)


def test_intervals_cover_the_truth():
    random, covered = np.random.default_rng(0), []
    for _ in range(150):
        shared = random.random(100)
        first, second = shared < 0.8, (shared < 0.7) | (random.random(100) < 0.1)
        score, lead = accuracy(first), advantage(first, second)
        covered.append([score.low <= 0.8 <= score.high, lead.low <= 0.8 - 0.73 <= lead.high])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.045)
    assert advantage(first, first).low < 0 < advantage(first, first).high


def test_the_bias_matrix_has_the_neighbours_domain_in_its_rows():
    # In `b`, the two classes have changed places; `c` has only one of them.
    sides = {("a", "x"): -1, ("a", "y"): 1, ("b", "x"): 1, ("b", "y"): -1, ("c", "x"): -1}
    domains, classes = np.array([key for key in sides for _ in range(6)]).T
    features = np.array([[sides[key], 0.01 * copy] for key in sides for copy in range(6)])
    examples = Examples(features, classes, domains, np.arange(len(classes)).astype(str))
    assert bias_matrix(Classifier(np.eye(2), examples, 1), [examples]) == {
        "a": {"a": 1, "b": 0, "c": 1},
        "b": {"a": 0, "b": 1, "c": 0},
        "c": {"a": 1, "b": 1, "c": 1},
    }
