"""The ways to learn a metric: UML, and the baselines that it has to beat."""

import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import msgspec
import numpy as np

from unidist.data.table import Floats
from unidist.uml.examples.table import Examples
from unidist.uml.settings import Method, SearchConfig

_STEPS_PER_STAGE = 20
_NEGLIGIBLE = 1e-3
_MOST_FOR_ALL_PAIRS = 3000  # examples. NCA needs about 33 n^2 bytes.
_BASELINE_GRIDS: dict[Method, dict[str, tuple[float, ...]]] = {
    "Euclidean": {},
    "NCM": {},
    "Logistic": {"c": (0.3, 1, 3, 10, 30, 100)},
    "LDA": {"shrinkage": (0.1, 0.3, 0.5, 0.7, 0.9)},
    "NCA": {"scale": (2, 4, 8), "steps": (2, 5, 30)},
    "LMNN": {"k": (3, 10), "max_iter": (3, 10, 50)},
    "MCML": {"penalty": (1e-4, 3e-4, 1e-3, 3e-3)},
    "mtLMNN": {"shared_penalty": (0.1, 1, 10), "own_penalty": (0.1, 10)},
}


class Trial(msgspec.Struct, frozen=True):
    method: Method
    parameters: dict[str, int | float]


class Fit(NamedTuple):
    factor: Floats  # (rows, d)
    steps: int = 0
    collapsed: bool = False
    prototypes: Floats | None = None  # (classes, rows): if given, the nearest of these decides, and no examples


def search_space(method: Method, config: SearchConfig) -> dict[str, tuple[float, ...]]:
    """Return the values to try for each of a method's parameters."""
    if method in _BASELINE_GRIDS:
        return _BASELINE_GRIDS[method]
    space: dict[str, tuple[float, ...] | None] = {"c1": config.c1} if config.c1 else {"trace": config.trace}
    if method == "UML":
        space |= {"ratio": tuple(ratio for ratio in config.ratio if ratio > 0), "eta": config.eta}
    space |= {"k": config.k, "rank": (config.rank,) if config.rank else None}
    return {name: tuple(dict.fromkeys(values)) for name, values in space.items() if values}


def grid(method: Method, config: SearchConfig) -> list[Trial]:
    space = search_space(method, config)
    return [Trial(method, dict(zip(space, values, strict=True))) for values in product(*space.values())]


def fit_in_stages(trial: Trial, train: Examples) -> Iterator[Fit]:
    """Yield the fit as it improves. Only SML and UML have more than one stage."""
    if trial.method == "Euclidean":
        yield Fit(np.eye(train.features.shape[1]))
    elif trial.method == "NCM":
        means = [train.features[train.classes == name].mean(axis=0) for name in np.unique(train.classes)]
        yield Fit(np.eye(train.features.shape[1]), prototypes=np.array(means))
    elif trial.method == "Logistic":
        yield _logistic_regression(train, trial.parameters["c"])
    elif trial.method in ("LMNN", "MCML", "mtLMNN"):
        yield _papers_baseline(trial, _few_enough(train))
    elif trial.method == "LDA":
        yield _discriminants(train, trial.parameters["shrinkage"])
    elif trial.method == "NCA":
        yield _neighbourhood_components(_few_enough(train), trial.parameters["scale"], int(trial.parameters["steps"]))
    else:
        yield from _unbiased_metric(train, **trial.parameters)


def _unbiased_metric(train: Examples, c1: float = 1e4, ratio: float = 0, **others: Any) -> Iterator[Fit]:
    from unidist.uml.estimator import UML

    estimator = UML(c1, ratio * c1, **others)
    for model in estimator._fit_in_stages(train.features, train.classes, train.domains, _STEPS_PER_STAGE):
        yield Fit(model.components_, model.n_iter_, model.collapsed_)


def _discriminants(train: Examples, shrinkage: float) -> Fit:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    try:
        with warnings.catch_warnings(action="ignore"):  # of classes with one example
            model = LinearDiscriminantAnalysis("eigen", shrinkage).fit(train.features, train.classes)
    except (ValueError, np.linalg.LinAlgError):  # No class has any spread.
        return Fit(np.zeros((1, train.features.shape[1])), collapsed=True)
    return Fit(model.scalings_[:, : len(model.classes_) - 1].T)


def _neighbourhood_components(train: Examples, scale: float, steps: int) -> Fit:
    """Fit NCA. It has no regulariser: the scale of its start and a limit on its steps stand in for one."""
    from sklearn.neighbors import NeighborhoodComponentsAnalysis

    numbers = np.unique(train.classes, return_inverse=True)[1]  # It takes no text.
    model = NeighborhoodComponentsAnalysis(init="identity", max_iter=steps).fit(scale * train.features, numbers)
    return Fit(model.components_, model.n_iter_)


def _logistic_regression(train: Examples, c: float) -> Fit:
    """Fit it as prototypes: the greatest w @ x + b is that of the nearest (w, h) to (x, 0), if h^2 + w^2 = K - 2b."""
    from sklearn.linear_model import LogisticRegression

    # Scaling stands in for C, which scikit-learn's versions name differently.
    model = LogisticRegression(max_iter=1000).fit(c**0.5 * train.features, train.classes)
    weights, biases = c**0.5 * model.coef_, model.intercept_
    if len(weights) == 1:
        weights, biases = np.vstack([0 * weights, weights]), np.append(0, biases)
    taken = np.square(weights).sum(axis=1) + 2 * biases
    width = weights.shape[1]
    return Fit(np.eye(width + 1, width), prototypes=np.column_stack([weights, np.sqrt(taken.max() - taken)]))


def _papers_baseline(trial: Trial, train: Examples) -> Fit:
    from unidist.uml.baselines.lmnn import LMNN, MultiTaskLMNN
    from unidist.uml.baselines.mcml import MCML

    model = {"LMNN": LMNN, "MCML": MCML, "mtLMNN": MultiTaskLMNN}[trial.method]().set_params(**trial.parameters)
    model.fit(train.features, train.classes, *([train.domains] if trial.method == "mtLMNN" else ()))
    return Fit(model.components_, model.n_iter_, collapsed=bool(np.abs(model.components_).max() < _NEGLIGIBLE))


def _few_enough(train: Examples) -> Examples:
    return train.take(np.sort(np.random.default_rng(0).permutation(len(train))[:_MOST_FOR_ALL_PAIRS]))
