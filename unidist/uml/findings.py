"""What a sweep found: each method at its best, compared under the same selection. These are its files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from unidist.parsing.csv_files import csv_bytes
from unidist.uml.examples import Examples
from unidist.uml.methods import METHODS, Method
from unidist.uml.neighbours import diversity
from unidist.uml.selection import Classifier, Estimate, accuracy, advantage, best
from unidist.uml.trials import Bench, Outcome

FORMAT = 1
TRIALS = "trials.csv"
_BIAS_NEIGHBOURS = 5  # the same for both metrics, and few enough for a small domain


class Score(msgspec.Struct):
    accuracy: Estimate
    over_uml: Estimate | None  # the difference to UML on the same examples


class Standing(msgspec.Struct):
    parameters: dict[str, int | float]
    identity_share: float
    neighbours: int
    diversity: float
    validation: Score
    test: dict[str, Score]  # never used to choose


class Findings(msgspec.Struct):
    format: int
    validation: str
    winner: Method
    verdict: str
    trials: dict[str, int]  # by status
    methods: dict[Method, Standing]  # lacks a method whose trials all collapsed
    bias: dict[Method, dict[str, dict[str, float | None]]]  # see `bias_matrix`; for the Euclidean metric and the winner


def conclude(
    bench: Bench, outcomes: Sequence[Outcome], validation: str, tests: Mapping[str, Examples]
) -> tuple[Findings, Classifier]:
    """Return the findings, and the winner."""
    train, chosen = bench.train, {}
    for method in METHODS:
        if found := best((own.choice, own.trial) for own in outcomes if own.trial.method == method and own.choice):
            chosen[method] = found
    classifiers = {method: Classifier.of(bench.factor(trial), train, own) for method, (own, trial) in chosen.items()}

    def scores(examples: Examples) -> dict[Method, Score]:
        hits = {method: classifier.hits(examples) for method, classifier in classifiers.items()}
        return {
            method: Score(accuracy(own), advantage(own, hits["UML"]) if method != "UML" and "UML" in hits else None)
            for method, own in hits.items()
        }

    validated, tested = scores(bench.validation), {name: scores(own) for name, own in tests.items() if len(own)}
    methods = {
        method: Standing(
            trial.parameters,
            0 if method == "Euclidean" else choice.identity_share,
            choice.neighbours,
            diversity(train.features @ classifiers[method].factor.T, train.classes, train.domains),
            validated[method],
            {name: own[method] for name, own in tested.items()},
        )
        for method, (choice, trial) in chosen.items()
    }
    winner = max(chosen, key=lambda method: chosen[method][0].accuracy)
    statuses = {name: sum(own.status == name for own in outcomes) for name in ("finished", "stopped", "collapsed")}
    leads = {method: own.over_uml for method, own in validated.items() if own.over_uml}
    shown: tuple[Method, ...] = ("Euclidean", winner)
    bias = {method: bias_matrix(classifiers[method], tests.values()) for method in shown}
    return Findings(FORMAT, validation, winner, verdict(winner, leads), statuses, methods, bias), classifiers[winner]


def bias_matrix(classifier: Classifier, tests: Iterable[Examples]) -> dict[str, dict[str, float | None]]:
    """Accuracy by the one domain that the neighbours come from, and by the domain tested on.

    A class that the first domain lacks is left out: that is no bias.
    """
    tested = {name: own.where(own.domains == name) for own in tests for name in sorted(set(own.domains.tolist()))}
    matrix = {}
    for home in sorted(set(classifier.train.domains.tolist())):
        train = classifier.train.where(classifier.train.domains == home)
        voters = replace(classifier, train=train, neighbours=min(_BIAS_NEIGHBOURS, len(train)))
        known = {name: own.where(np.isin(own.classes, train.classes)) for name, own in tested.items()}
        matrix[home] = {name: float(voters.hits(own).mean()) if len(own) else None for name, own in known.items()}
    return matrix


def verdict(winner: Method, leads: Mapping[Method, Estimate]) -> str:
    """`leads` holds each baseline's lead over UML in validation."""
    if not leads:
        return f"{winner} wins. No fit of UML could be used: raise `search.c1`, or search `trace`."
    if winner != "UML":
        lead = leads[winner]
        if lead.value == 0:
            return f"{winner} is as accurate as UML, and wins as the simpler method."
        chance = "more than chance explains" if lead.low > 0 else "which chance could explain"
        return f"{winner}, a baseline, beats UML by {100 * lead.value:.1f} points, {chance}."
    rival = max(leads, key=lambda name: leads[name].value)
    chance = (
        "more than chance explains" if all(own.high < 0 for own in leads.values()) else "which chance could explain"
    )
    return f"UML beats the best baseline, {rival}, by {-100 * leads[rival].value:.1f} points, {chance}."


def trials_bytes(outcomes: Sequence[Outcome]) -> bytes:
    names = list(dict.fromkeys(name for outcome in outcomes for name in outcome.trial.parameters))
    rows = (
        [
            *(own.trial.method, own.status, max(own.curve), "" if own.status == "collapsed" else own.accuracy),
            *((own.choice.neighbours, own.choice.identity_share) if own.choice else ("", "")),
            *(own.trial.parameters.get(name, "") for name in names),
        ]
        for own in outcomes
    )
    return csv_bytes(["method", "status", "steps_taken", "accuracy", "neighbours", "identity_share", *names], rows)
