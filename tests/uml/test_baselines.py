"""The baselines against their papers' formulas, term by term, and a general solver over 2 x 2 metrics."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.uml.planted import biased_examples, stacked
from unidist.uml import LMNN, MCML, MultiTaskLMNN
from unidist.uml.baselines import base
from unidist.uml.examples.table import Examples
from unidist.uml.sweep.methods import Trial, fit_in_stages
from unidist.uml.sweep.selection import Choice, Classifier

EXACT = {"max_iter": 2000, "tol": 1e-9}


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch):
    monkeypatch.setattr(base, "_QUERIES_PER_BLOCK", 4)


def small_case(seed):
    classes = np.array([0, 0, 0, 1, 1, 1, 2])
    return np.random.default_rng(seed).normal(size=(7, 2)) + np.outer(classes, [1.5, 0]), classes


def distance(metric, first, second):
    return (first - second) @ metric @ (first - second)


def margin_terms(metric, points, classes, k):
    """Return the summed distances to the targets, and what each triplet lacks of its margin."""
    pull, lacks = 0, []
    for i, point in enumerate(points):
        own = [j for j in range(len(points)) if j != i and classes[j] == classes[i]]
        for j in sorted(own, key=lambda j: np.linalg.norm(point - points[j]))[:k]:
            pull += (to_target := distance(metric, point, points[j]))
            lacks += [1 + to_target - distance(metric, point, rival) for rival in points[classes != classes[i]]]
    return pull, np.array(lacks)


def least(terms, count):
    """Minimise `smooth + sum(max(hinged, 0))` over `count` semidefinite metrics. Each hinge has a slack."""

    def parts(variables):
        metrics = [np.array([[a, b], [b, c]]) for a, b, c in variables[: 3 * count].reshape(-1, 3)]
        return *terms(*metrics), variables[3 * count :], metrics

    def constraints(variables):
        _, hinged, slacks, metrics = parts(variables)
        return np.concatenate([slacks, slacks - hinged, *(np.linalg.eigvalsh(metric) for metric in metrics)])

    def total(variables):
        smooth, _, slacks, _ = parts(variables)
        return smooth + slacks.sum()

    start = np.concatenate([np.tile([1, 0.1, 0.5], count), np.abs(terms(*[np.eye(2)] * count)[1]) + 1])
    return minimize(total, start, constraints={"type": "ineq", "fun": constraints}, options={"ftol": 1e-8}).fun


def assert_is_least(model, terms, *factors):
    smooth, hinged = terms(*(factor.T @ factor for factor in factors))
    assert model.objective_ == pytest.approx(smooth + hinged.clip(min=0).sum())
    assert model.objective_ == pytest.approx(least(terms, len(factors)), rel=2e-3)


@pytest.mark.parametrize(("seed", "k"), list(product(range(2), (1, 3))))
def test_lmnn_finds_the_least_of_its_papers_objective(seed, k):
    points, classes = small_case(seed)

    def terms(metric):
        pull, lacks = margin_terms(metric, points, classes, k)
        return 0.3 * pull, 0.7 * lacks

    model = LMNN(k, 0.7, **EXACT).fit(points, classes)
    assert_is_least(model, terms, model.components_)


@pytest.mark.parametrize("seed", range(2))
def test_multi_task_lmnn_finds_the_least_of_its_papers_objective(seed):
    tasks = [tuple(column[1:5] for column in small_case(2 * seed + task)) for task in range(2)]

    def terms(shared, *own):
        pulls, lacks = zip(
            *(margin_terms(shared + of, *task, 1) for of, task in zip(own, tasks, strict=True)), strict=True
        )
        return 2 * np.square(shared - np.eye(2)).sum() + 0.5 * np.square(own).sum() + sum(pulls), np.concatenate(lacks)

    model = MultiTaskLMNN(1, 2, 0.5, **EXACT).fit(*map(np.concatenate, zip(*tasks, strict=True)), list("aaaabbbb"))
    assert_is_least(model, terms, model.components_, *model.own_components_)


@pytest.mark.parametrize(("seed", "penalty"), [(0, 0), (1, 0.1)])
def test_mcml_finds_the_least_of_its_papers_objective(seed, penalty):
    points, classes = small_case(seed)

    def terms(metric):
        divergence = 0
        for i, point in enumerate(points):
            chances = {j: np.exp(-distance(metric, point, other)) for j, other in enumerate(points) if j != i}
            own = [j for j in chances if classes[j] == classes[i]]
            divergence += sum(np.log(sum(chances.values()) / chances[j] / len(own)) / len(own) for j in own)
        return divergence / len(points) + penalty * np.trace(metric), np.zeros(0)

    model = MCML(penalty, **EXACT).fit(points, classes)
    assert_is_least(model, terms, model.components_)


@parametrize_with_checks([LMNN(max_iter=2), MCML(max_iter=2), MultiTaskLMNN(max_iter=2)])
def test_they_are_scikit_learn_transformers(estimator, check, monkeypatch):
    monkeypatch.undo()
    check(estimator)


@pytest.mark.parametrize(
    ("trial", "oracle"),
    [(Trial("NCM", {}), NearestCentroid()), (Trial("Logistic", {"c": 10}), LogisticRegression(C=10))],
)
def test_the_nearest_prototype_is_the_linear_classifiers_answer(trial, oracle):
    features, classes, domains = stacked(biased_examples(["farm", "lab"]))
    for rows in (np.arange(40), np.arange(25)):  # Three classes, and two, of unequal sizes.
        train = Examples(features, classes, domains, domains).take(rows)
        answers = oracle.fit(train.features, train.classes).predict(features)
        (fit,) = fit_in_stages(trial, train)
        assert Classifier.of(fit, train, Choice(0, 0, 1)).hits(Examples(features, answers, domains, domains)).all()
