"""Successive halving (Jamieson and Talwalkar, 2016): all trials train a little, and the best third go on.

A rung is judged only once all its trials have reached it. So unlike with Ray Tune's ASHA, no result depends on which
trial was quicker, and a search resumes by climbing the same rungs again, finding their measurements stored.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from unidist.tuning.trials import Candidate, Milestone, TrialRecord

_REDUCTION = 3


@dataclass(frozen=True)
class Leg:
    """A trial's training from one rung to the next."""

    number: int
    candidate: Candidate
    start: int  # steps
    end: int
    peers: int  # the trials of its rung, with itself


def rungs(steps: int, trials: int) -> list[int]:
    """Return the steps after which trials are compared. The last is the whole training."""
    stops = [steps]
    while trials >= _REDUCTION and stops[0] >= _REDUCTION:
        stops.insert(0, stops[0] // _REDUCTION)
        trials //= _REDUCTION
    return stops


class Halving:
    """Ask it for legs, run them anywhere, and tell it when each has ended.

    The first trial is never stopped, so that there is always the config's own result to compare with.

    Args:
        trials: by number. Their measurements are filled in.
        stored: returns the measurement at a leg's end, or None if that leg is yet to be run.
    """

    def __init__(
        self, trials: dict[int, TrialRecord], stops: Sequence[int], stored: Callable[[Leg], Milestone | None]
    ) -> None:
        self._trials, self._stored = trials, stored
        self._spans = list(zip([0, *stops], stops, strict=False))
        self._rung: list[Leg] = []
        self._unfinished: list[Leg] = []
        self.waiting: list[Leg] = []  # those of the unfinished that nobody has asked for yet
        self._climb()

    @property
    def finished(self) -> bool:
        return not self._unfinished

    def ask(self) -> Leg | None:
        return self.waiting.pop(0) if self.waiting else None

    def tell(self, task: Leg) -> None:
        self._unfinished.remove(task)
        self._climb()

    def _climb(self) -> None:
        while not self._unfinished:
            for leg in self._rung:
                measurement = self._stored(leg)
                assert measurement is not None, "every node has shown that it writes to the output"
                self._trials[leg.number].measurements.append(measurement)
            if not self._spans:
                return
            span = self._spans.pop(0)
            numbers = self._going_on(span[0])
            self._rung = [Leg(number, self._trials[number].candidate, *span, len(numbers)) for number in numbers]
            self._unfinished = [leg for leg in self._rung if self._stored(leg) is None]
            self.waiting = list(self._unfinished)

    def _going_on(self, step: int) -> list[int]:
        if step == 0:
            return list(self._trials)
        sound = [leg.number for leg in self._rung if self._trials[leg.number].measurements[-1].aps]
        ranked = sorted(sound, key=lambda number: -self._trials[number].objective)
        best = ranked[: math.ceil(len(self._rung) / _REDUCTION)]
        return [number for number in sound if number in best or number == 1]
