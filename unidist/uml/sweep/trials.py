"""One trial of a sweep: fitted, scored as it goes, and stored as a stage."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec

from unidist.parsing.json_files import json_bytes
from unidist.state.stage import Stage, array_bytes
from unidist.storage import Location
from unidist.uml.examples.table import Examples
from unidist.uml.sweep.methods import Fit, Trial, fit_in_stages
from unidist.uml.sweep.selection import Choice, choose

Curve = dict[int, float]  # validation accuracy, by step
TrialStatus = Literal["finished", "stopped", "collapsed"]


class TrialOutcome(msgspec.Struct, frozen=True):
    """How a trial ended. Only a `finished` one has a `choice`, and can be selected."""

    trial: Trial
    status: TrialStatus
    curve: Curve
    choice: Choice | None = None

    @property
    def accuracy(self) -> float:
        return self.curve[max(self.curve)]


@dataclass(frozen=True)
class Task:
    """A trial to run, with the accuracy that it must have at each step to go on."""

    trial: Trial
    bars: Curve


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

    def stored(self, task: Task) -> TrialOutcome | None:
        """Return the outcome that the task would have, if storage shows it.

        Another sweep may have left it with other bars, so the stored curve is held against this task's.
        """
        stage = self.stage(task.trial)
        if not stage.done:
            return None
        outcome = msgspec.json.decode(stage.read("outcome.json"), type=TrialOutcome)
        curve = Curve()
        for step, accuracy in outcome.curve.items():
            curve[step] = accuracy
            if accuracy < task.bars.get(step, 0):
                return TrialOutcome(task.trial, "stopped", curve)
        return None if outcome.status == "stopped" else outcome

    def fit(self, trial: Trial) -> Fit:
        arrays = self.stage(trial).read_arrays("factor.npz")
        return Fit(arrays["factor"], prototypes=arrays.get("prototypes"))


def run_trial(bench: Bench, task: Task) -> Iterator[Mapping[str, float]]:
    """Fit and score a trial, yielding its progress as it goes, and store its outcome."""
    trial = task.trial
    stage = bench.stage(trial)
    curve = Curve()
    for fit in fit_in_stages(trial, bench.train):
        choice = None
        if not fit.collapsed:
            choice = choose(fit, bench.train, bench.validation, bench.neighbours, bench.shares)
        curve[fit.steps] = choice.accuracy if choice else 0.0
        yield {"steps": fit.steps, "accuracy": curve[fit.steps]}
        if curve[fit.steps] < task.bars.get(fit.steps, 0):
            stage.finish({"outcome.json": json_bytes(TrialOutcome(trial, "stopped", curve))})
            return
    outcome = TrialOutcome(trial, "finished" if choice else "collapsed", curve, choice)
    arrays = {"factor": fit.factor} | ({} if fit.prototypes is None else {"prototypes": fit.prototypes})
    stage.finish({"factor.npz": array_bytes(arrays), "outcome.json": json_bytes(outcome)})
