"""The paper's experiments: training on one domain and testing on another, and leaving one domain out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np

from unidist.uml.examples.preparation import Preparation
from unidist.uml.examples.table import Examples, draw, split
from unidist.uml.settings import FeaturesConfig, Method, SearchConfig
from unidist.uml.sweep.methods import Fit, Trial, fit_in_stages, grid
from unidist.uml.sweep.selection import Classifier, best, choose

FORMAT = 1
FOLDER = "experiments"
FILE = "experiments.json"


@dataclass(frozen=True)
class Material:
    """What all folds share."""

    examples: Examples  # of the domains that are trained and tested on
    web: Examples | None
    web_per_class: int  # drawn anew for each seed
    held_out: int
    features: FeaturesConfig
    search: SearchConfig


class FoldPlan(msgspec.Struct, frozen=True):
    """With `alone`, train on `domain` and test on each. Otherwise train on the others, and test on it."""

    domain: str
    alone: bool
    size: int
    seed: int


class Measurement(msgspec.Struct, frozen=True):
    plan: FoldPlan
    method: Method
    selection: str  # seen, web, or oracle: validation examples of the domain that was left out
    mixed: bool  # whether the selection could mix in the Euclidean metric, as a sweep does and the paper does not
    tested_on: str
    accuracy: float
    diversity: float | None
    parameters: dict[str, int | float]
    training_examples: int


class ExperimentResults(msgspec.Struct):
    format: int
    measurements: list[Measurement]


class Fold(NamedTuple):
    train: Examples
    validations: dict[str, Examples]
    tests: dict[str, Examples]


def make_fold(material: Material, plan: FoldPlan) -> Fold:
    """Split the examples. All parts are prepared like the training examples, and hold only their classes."""
    examples = material.examples
    parts = split(examples, plan.seed, plan.size, material.held_out)
    train, val, test = map(examples.take, parts)
    if plan.alone:
        train = train.of_domain(plan.domain)
        validations = {"seen": val.of_domain(plan.domain)}
        tests = {domain: test.of_domain(domain) for domain in test.domain_names}
    else:
        train = train.where(train.domains != plan.domain)
        validations = {"seen": val.where(val.domains != plan.domain)}
        if material.web is not None:
            validations["web"] = draw(material.web, plan.seed, material.web_per_class)
        validations["oracle"] = val.of_domain(plan.domain)
        # Nothing is trained on this domain, so all that is not for the oracle can test.
        tests = {plan.domain: examples.take(np.setdiff1d(np.flatnonzero(examples.domains == plan.domain), parts.val))}
    preparation = Preparation.fit(train.features, material.features.normalise, material.features.dimensions)

    def prepared(sets: Mapping[str, Examples]) -> dict[str, Examples]:
        known = {name: part.in_classes_of(train) for name, part in sets.items()}
        return {name: preparation.applied(part) for name, part in known.items() if len(part)}

    return Fold(preparation.applied(train), prepared(validations), prepared(tests))


def measure(material: Material, plan: FoldPlan) -> list[Measurement]:
    """Measure each method in one fold. Every selection chooses among the same fits, so no trial stops early."""
    train, validations, tests = make_fold(material, plan)
    search = material.search
    measurements = []
    for method in ("SML",) if plan.alone else search.methods:
        fits = usable_fits(grid(method, search), train)
        for (selection, validation), mixed in product(validations.items(), (False, True)):
            shares = search.identity_shares if mixed else (0,)
            found = best(
                (choose(fit, train, validation, search.neighbours, shares), (trial, fit)) for trial, fit in fits
            )
            if found is None:
                continue
            choice, (trial, fit) = found
            classifier = Classifier.of(fit, train, choice)
            diversity = classifier.diversity()
            parameters = trial.parameters | {"identity_share": choice.identity_share, "neighbours": choice.neighbours}
            for domain, test in tests.items():
                accuracy = float(classifier.hits(test).mean())
                measurements.append(
                    Measurement(plan, method, selection, mixed, domain, accuracy, diversity, parameters, len(train))
                )
    return measurements


def usable_fits(trials: Sequence[Trial], train: Examples) -> list[tuple[Trial, Fit]]:
    """Fit each trial to its end, and return those that did not collapse."""
    fits = []
    for trial in trials:
        *_, fit = fit_in_stages(trial, train)
        if not fit.collapsed:
            fits.append((trial, fit))
    return fits
