import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import expit

from tests.uml.definition import all_rankings, diversity_loss, mean_slacks, precision_loss
from unidist.uml.solvers import problem
from unidist.uml.solvers.oracle import worst_ranking
from unidist.uml.solvers.problem import Rankings

distances = st.one_of(st.sampled_from([0.0, 0.25, 0.5, 1.0]), st.floats(0, 2))  # ties are common


@settings(max_examples=400)
@given(st.lists(distances, min_size=2, max_size=7), st.integers(0, 5), st.integers(1, 9), st.sampled_from([0, 0.1, 1]))
@example([0.0] * 7, 2, 2, 0)  # W = 0
@example([0.3, 0.1, 0.2, 0.0], 0, 3, 0)  # k > P
@example([0.3, 0.1, 0.2, 0.0], 2, 3, 1)  # k > N
def test_the_oracle_finds_the_worst_of_all_permutations(values, cut, k, eta):
    fronts = 1 + cut % (len(values) - 1)
    front, back = np.sort(values[:fronts]), np.array(values[fronts:])
    gain = expit(np.arange(k + 1) / (k * eta)) if eta else np.arange(k + 1) / k
    losses, listed = all_rankings(fronts, len(back), k, diversity_loss(k, eta) if eta else precision_loss(k))

    slack, loss, *coefficients = worst_ranking(front, back, gain)

    assert slack == pytest.approx((losses + listed @ np.concatenate([front, back])).max(), abs=1e-12)
    # The coefficients and the loss belong to one real ranking, which makes them a subgradient.
    assert np.isclose(np.column_stack([losses, listed]), np.concatenate([[loss], *coefficients])).all(axis=1).any()


@pytest.mark.parametrize("seed", range(12))
def test_blocks_of_queries_give_the_defined_slacks(seed, monkeypatch):
    monkeypatch.setattr(problem, "_ROWS_PER_BLOCK", 3)
    monkeypatch.setattr(problem, "_MOST_IN_ONE_BLOCK", 6 if seed < 8 else 7)
    random = np.random.default_rng(seed)
    classes, domains = np.array(sorted(random.integers(0, [2 + seed % 2, 2], (7, 2)).tolist())).T
    points, (k, k_diverse) = random.normal(0, 0.4, (7, 3)), random.integers(1, 5, 2)

    found = Rankings(classes, domains, k, k_diverse, 0.3).violation(points, np.array([1, 0.5]), points)

    assert found.slacks == pytest.approx(mean_slacks(np.eye(3), points, classes, domains, k, k_diverse, 0.3))
    assert np.vdot(points, found.pull) == pytest.approx((found.slacks - found.losses) @ [1, 0.5])


def test_the_pull_is_half_the_gradient():
    random = np.random.default_rng(0)
    rankings = Rankings(np.repeat([0, 1, 2], 100), np.tile(np.repeat([0, 1], 50), 3), 20, 10, 0.3)
    points, direction, weights = random.normal(0, 0.3, (300, 4)), random.normal(size=(300, 4)), np.array([1, 0.4])

    ahead, behind = (rankings.violation(points + step * direction, weights, points).slacks for step in (1e-8, -1e-8))

    slope = (ahead - behind) @ weights / 2e-8
    assert 2 * np.vdot(rankings.violation(points, weights, points).pull, direction) == pytest.approx(slope, rel=1e-4)
