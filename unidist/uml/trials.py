"""One trial of a sweep: fitted, scored as it goes, and stored as a stage."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec

from unidist.data.table import Floats
from unidist.parsing.json_files import json_bytes
from unidist.state.stage import Stage, array_bytes
from unidist.storage import Location
from unidist.uml.examples import Examples
from unidist.uml.methods import Trial, fit_in_stages
from unidist.uml.selection import Choice, choose

Curve = dict[int, float]  # validation accuracy, by step


class Outcome(msgspec.Struct, frozen=True):
    """Only a `finished` trial has a `choice`, and only such a one can be selected."""

    trial: Trial
    status: Literal["finished", "stopped", "collapsed"]
    curve: Curve
    choice: Choice | None = None

    @property
    def accuracy(self) -> float:
        return self.curve[max(self.curve)]


@dataclass(frozen=True)
class Task:
    trial: Trial
    bars: Curve  # The trial stops if it falls below one.


@dataclass(frozen=True)
class Bench:
    """What all trials share."""

    train: Examples
    validation: Examples
    neighbours: int
    shares: tuple[float, ...]
    output: Location
    digest: str  # of both sets of examples

    def stage(self, trial: Trial) -> Stage:
        scoring = [self.neighbours, self.shares]
        return Stage(self.output, "trial", version=1, examples=self.digest, scoring=scoring, trial=trial)

    def stored(self, task: Task) -> Outcome | None:
        """The outcome that the task would have, if that is known. Another sweep may have left it, with other bars."""
        stage = self.stage(task.trial)
        if not stage.done:
            return None
        outcome = msgspec.json.decode(stage.read("outcome.json"), type=Outcome)
        for step, accuracy in outcome.curve.items():
            if accuracy < task.bars.get(step, 0):
                return Outcome(task.trial, "stopped", {at: own for at, own in outcome.curve.items() if at <= step})
        return None if outcome.status == "stopped" else outcome

    def factor(self, trial: Trial) -> Floats:
        return self.stage(trial).read_arrays("factor.npz")["factor"]


def run_trial(bench: Bench, task: Task) -> Iterator[Mapping[str, float]]:
    """Yield the progress after each stage of the fit."""
    trial, curve, stage = task.trial, Curve(), bench.stage(task.trial)
    for fit in fit_in_stages(trial, bench.train):
        choice = None
        if not fit.collapsed:
            choice = choose(fit.factor, bench.train, bench.validation, bench.neighbours, bench.shares)
        curve[fit.steps] = choice.accuracy if choice else 0.0
        yield {"steps": fit.steps, "accuracy": curve[fit.steps]}
        if curve[fit.steps] < task.bars.get(fit.steps, 0):
            stage.finish({"outcome.json": json_bytes(Outcome(trial, "stopped", curve))})
            return
    outcome = Outcome(trial, "finished" if choice else "collapsed", curve, choice)
    stage.finish({"factor.npz": array_bytes({"factor": fit.factor}), "outcome.json": json_bytes(outcome)})
