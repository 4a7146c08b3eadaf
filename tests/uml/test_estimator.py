import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.uml.definition import mean_slacks, optimum
from tests.uml.planted import biased_examples, stacked
from unidist.uml import UML, CollapseWarning
from unidist.uml.solvers import factor
from unidist.uml.solvers.problem import Rankings

SOLVERS = ("lbfgs", "cutting_planes")
EXACT = {"solver": "cutting_planes", "tol": 1e-4}


@pytest.fixture(scope="module")
def data():
    X, y, domains = stacked(biased_examples(["farm", "lab"], per_class=8))
    return X[:, :4], y, domains


def eight_points(seed):
    random = np.random.default_rng(seed)
    y, domains = np.repeat([0, 1], 4), np.tile([0, 0, 1, 1], 2)
    return random.normal(0, 0.3, (8, 3)) + np.column_stack([y, domains, y * domains]) * 0.7, y, domains


@parametrize_with_checks([UML(max_iter=5), UML(trace=10, rank=2, max_iter=5)])
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::unidist.uml.CollapseWarning")
@pytest.mark.parametrize("trace", [None, 2])
@pytest.mark.parametrize("seed", range(3))
def test_both_solvers_reach_the_optimum_of_the_programme_that_lists_every_ranking(seed, trace):
    X, y, domains = eight_points(seed)
    settings = {"c1": 30, "c2": 15, "k": 2, "k_diverse": 2, "eta": 0.3, "trace": trace}
    least = optimum(X, y, domains, **settings)

    for options, slack in ((EXACT | {"tol": 1e-6}, 1e-4), ({}, 0.01 * least), ({"tol": 1e-8}, 1e-3 * least)):
        model = UML(**settings, **options).fit(X, y, domains)
        metric = model.components_.T @ model.components_
        defined = np.trace(metric) + mean_slacks(metric, X, y, domains, 2, 2, 0.3) @ [30, 15]
        assert model.objective_ == pytest.approx(defined)
        assert least - 1e-5 <= model.objective_ <= least + slack
        assert trace is None or np.trace(metric) == pytest.approx(trace)


@pytest.mark.slow
def test_the_fast_solver_matches_the_proven_one_in_single_precision():
    data = stacked(biased_examples(["farm", "lab"], per_class=35))
    proven = UML(solver="cutting_planes", tol=1e-3).fit(*data)
    assert UML().fit(*data).objective_ == pytest.approx(proven.objective_, rel=3e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_no_diversity_weight_and_one_domain_are_both_sml(data, solver):
    X, y, domains = data
    sml = UML(c2=0, k=8, solver=solver).fit(X, y)
    for same in (UML(c2=0, k=8, solver=solver).fit(X, y, domains), UML(c2=1e4, k=8, solver=solver).fit(X, y)):
        assert pdist(same.transform(X)) == pytest.approx(pdist(sml.transform(X)), abs=1e-6)
    assert UML(c2=1e4, k=8, solver=solver).fit(X, y, domains).objective_ > 1.2 * sml.objective_


@pytest.mark.parametrize("options", [{}, EXACT])
def test_rotating_shifting_or_rescaling_leaves_the_distances(data, options):
    X, y, domains = data
    expected = pdist(UML(1e3, 1e2, **options).fit_transform(X, y, domains=domains))
    turned = X @ np.linalg.qr(np.random.default_rng(0).normal(size=(12, 12)))[0][:4] + 5
    for changed, c1 in ((turned, 1e3), (100 * X, 1e-1)):
        found = pdist(UML(c1, c1 / 10, **options).fit_transform(changed, y, domains=domains))
        assert found == pytest.approx(expected, abs=0.01 * expected.mean())


def test_the_diversity_slack_does_not_rise_with_its_weight(data):
    X, y, domains = data
    order = np.lexsort((domains, y))
    rankings = Rankings(*(np.unique(column[order], return_inverse=True)[1] for column in (y, domains)), 8, 8, 0.3)
    slacks = []
    for c2 in (0, 100, 1000, 3000):
        points = UML(1e3, c2, **EXACT).fit(X, y, domains).transform(X[order])
        slacks.append(rankings.violation(points, np.ones(2), points).slacks[1])
    assert (np.diff(slacks) < 1e-4).all()
    assert slacks[-1] < slacks[0] - 0.01


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_collapse_is_reported_and_a_fixed_trace_prevents_it(data, solver):
    with pytest.warns(CollapseWarning, match="Raise c1"):
        model = UML(1, 0, solver=solver).fit(*data)
    assert (model.collapsed_, model.components_.any(), model.objective_) == (True, False, pytest.approx(1))
    assert not UML(1, 0, trace=10, solver=solver).fit(*data).collapsed_


def test_a_trace_that_hides_in_a_feature_that_hardly_varies_is_a_collapse():
    random = np.random.default_rng(0)
    noise = random.normal(size=(60, 3)) * [1, 1, 1e-6]
    with pytest.warns(CollapseWarning, match="hardly vary"):
        UML(trace=10, k=3, tol=1e-9).fit(noise, np.arange(60) % 3)


def test_a_rank_limit_keeps_the_useful_directions_and_the_metric_carries_over():
    X, y, domains = stacked(biased_examples(["farm", "lab", "wild"]))
    seen = domains != "wild"
    learned = make_pipeline(UML(rank=2), KNeighborsClassifier()).fit(X[seen], y[seen], uml__domains=domains[seen])
    plain = KNeighborsClassifier().fit(X[seen], y[seen])

    assert learned[0].components_.shape == (2, 8)
    assert learned.score(X[~seen], y[~seen]) > 0.85 > 0.7 > plain.score(X[~seen], y[~seen])


def test_a_start_is_used(data):
    solution = UML().fit(*data)
    with pytest.warns((ConvergenceWarning, CollapseWarning)):
        cold, warm = (UML(init=init, max_iter=1).fit(*data) for init in (None, solution.components_))
    assert warm.objective_ <= solution.objective_ * 1.001 < cold.objective_


def test_rows_are_added_while_all_are_in_use(monkeypatch):
    data = stacked(biased_examples(["farm", "lab"]))
    whole = UML(tol=1e-4).fit(*data)
    monkeypatch.setattr(factor, "_FIRST_RANK", 1)
    grown = UML(tol=1e-4).fit(*data)
    assert 2 < len(grown.components_) < 8
    assert grown.objective_ == pytest.approx(whole.objective_, rel=1e-3)


def test_memory_stays_below_a_square():
    random, count = np.random.default_rng(0), 4000
    UML(tol=1).fit(random.normal(size=(300, 2)) + np.arange(300)[:, None] % 2 * 9, np.arange(300) % 2)  # compiles
    tracemalloc.start()
    with pytest.warns(ConvergenceWarning):
        UML(trace=1, max_iter=1).fit(random.normal(size=(count, 4)), np.arange(count) % 50)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count**2 * 4 / 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"c1": 0}, "c1"),
        ({"c2": -1}, "c2"),
        ({"eta": np.nan}, "NaN"),
        ({"k": 0}, "k"),
        ({"solver": "sgd"}, "solver"),
        ({"solver": "cutting_planes", "rank": 2}, "need solver"),
        ({"init": np.eye(3)}, "4 columns"),
    ],
)
def test_bad_settings_are_refused_by_name(data, settings, message):
    with pytest.raises(ValueError, match=message):
        UML(**settings).fit(*data)


def test_domains_must_match_the_examples(data):
    with pytest.raises(ValueError, match="inconsistent numbers"):
        UML().fit(*data[:2], data[2][1:])
    with pytest.raises(ValueError, match="None or NaN"):
        UML().fit(*data[:2], [None, *data[2][1:]])


def test_one_class_is_refused(data):
    with pytest.raises(ValueError, match="nothing to rank"):
        UML(trace=10).fit(data[0], np.zeros(len(data[0])))
