"""The ways to learn a metric: UML, and the baselines that it has to beat."""

import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from unidist.data.table import Floats
from unidist.uml.examples.table import Examples
from unidist.uml.settings import SearchConfig

Method = Literal["Euclidean", "LDA", "NCA", "SML", "UML"]
METHODS: tuple[Method, ...] = ("Euclidean", "LDA", "NCA", "SML", "UML")  # simplest first, which wins a tie

_STEPS_PER_STAGE = 20
_MOST_FOR_NCA = 3000  # examples: it needs about 33 n^2 bytes
_BASELINE_GRIDS: dict[Method, dict[str, tuple[float, ...]]] = {
    "Euclidean": {},
    "LDA": {"shrinkage": (0.1, 0.3, 0.5, 0.7, 0.9)},
    "NCA": {"scale": (2, 4, 8), "steps": (2, 5, 30)},
}


class Trial(msgspec.Struct, frozen=True):
    method: Method
    parameters: dict[str, int | float]


class Fit(NamedTuple):
    factor: Floats  # (rows, d)
    steps: int = 0
    collapsed: bool = False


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
    elif trial.method == "LDA":
        yield _discriminants(train, trial.parameters["shrinkage"])
    elif trial.method == "NCA":
        yield _neighbourhood_components(train, trial.parameters["scale"], int(trial.parameters["steps"]))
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

    train = train.take(np.sort(np.random.default_rng(0).permutation(len(train))[:_MOST_FOR_NCA]))
    numbers = np.unique(train.classes, return_inverse=True)[1]  # It takes no text.
    model = NeighborhoodComponentsAnalysis(init="identity", max_iter=steps).fit(scale * train.features, numbers)
    return Fit(model.components_, model.n_iter_)
