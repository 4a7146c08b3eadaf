"""Successive halving (Jamieson and Talwalkar, 2016): all trials train a little, and the best third go on.

A rung is judged only once all its trials have reached it. So unlike with Ray Tune's ASHA, no result depends on which
trial was quicker, and a search resumes by climbing the same rungs again, finding their measurements stored.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from unidist.tuning.trials import Candidate, Milestone, TrialRecord

_REDUCTION = 3


@dataclass(frozen=True)
class RungTask:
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


def successive_halving(
    trials: Mapping[int, TrialRecord], stops: Sequence[int], stored: Callable[[RungTask], Milestone | None]
) -> Iterator[list[RungTask]]:
    """Yield the tasks that each rung still needs, for a `Scheduler`.

    The first trial is never stopped, so that there is always the config's own result to compare with.

    Args:
        trials: by number. Their measurements are filled in.
        stops: the step of each rung.
        stored: returns the measurement at a task's end, or None if that task is yet to be run.
    """
    numbers = list(trials)
    for start, end in pairwise([0, *stops]):
        rung = [RungTask(number, trials[number].candidate, start, end, len(numbers)) for number in numbers]
        yield [task for task in rung if stored(task) is None]
        for task in rung:
            measurement = stored(task)
            assert measurement is not None, "every node has shown that it writes to the output"
            trials[task.number].measurements.append(measurement)
        sound = [number for number in numbers if trials[number].measurements[-1].aps]
        best = sorted(sound, key=lambda number: -trials[number].objective)[: math.ceil(len(rung) / _REDUCTION)]
        numbers = [number for number in sound if number in best or number == 1]
