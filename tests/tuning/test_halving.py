import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unidist.tuning.halving import rungs, successive_halving
from unidist.tuning.scheduler import Scheduler
from unidist.tuning.trials import Candidate, Milestone, TrialRecord, first_candidates


@pytest.mark.parametrize(
    ("steps", "trials", "expected"),
    [(900, 2, [900]), (900, 3, [300, 900]), (900, 8, [300, 900]), (900, 9, [100, 300, 900]), (2, 27, [2])],
)
def test_rungs(steps, trials, expected):
    assert rungs(steps, trials) == expected


def searched(table, stops, store, seed, most=math.inf):
    """Run at most so many tasks, in a random order. `table` has each trial's AP at each stop, None if it diverges."""
    trials = {number: TrialRecord(Candidate(number, "even", None)) for number in table}
    search, order, running, ran = (
        Scheduler([successive_halving(trials, stops, lambda task: store.get((task.number, task.end)))]),
        random.Random(seed),
        [],
        0,
    )
    while not search.finished and ran < most:
        running += iter(search.ask, None)
        task = running.pop(order.randrange(len(running)))
        assert (task.number, task.end) not in store
        assert task.start == 0 or (task.number, task.start) in store
        ap = table[task.number][stops.index(task.end)]
        store[task.number, task.end] = Milestone(task.end, {} if ap is None else {"set": ap})
        search.tell(task)
        ran += 1
    return {number: len(trial.measurements) for number, trial in trials.items()}


@given(
    st.lists(st.tuples(*[st.none() | st.sampled_from([0, 0.1, 0.2, 0.3])] * 3), min_size=1, max_size=12),
    st.integers(0, 20),
)
def test_a_trial_goes_on_if_under_a_third_are_ahead_whatever_the_order_and_after_a_kill(curves, killed_after):
    table, stops = dict(enumerate(curves, start=1)), [10, 30, 90]
    expected, present = dict.fromkeys(table, 1), list(table)
    for rung in (0, 1):
        aps = {number: table[number][rung] for number in present if table[number][rung] is not None}
        ahead = {number: sum((ap, -other) > (aps[number], -number) for other, ap in aps.items()) for number in aps}
        present = [number for number in aps if number == 1 or ahead[number] < len(present) / 3]
        expected |= dict.fromkeys(present, rung + 2)

    store = {}
    searched(table, stops, store, seed=0, most=killed_after)

    assert searched(table, stops, store, seed=1) == expected


def test_the_first_candidates_are_the_configs_own_and_those_nearest_to_it():
    own = Candidate(1, {"a": 2}, "all")

    found = first_candidates(own, [1, 2, 3], [{"a": 2}, "even", "size", "even"], ["all"], 100)

    assert (found[0], len(found), len(set(map(str, found)))) == (own, 9, 9)
    assert all(other.learning_rate == 1 or other.sampling == {"a": 2} for other in found[:5])
    assert first_candidates(own, [1, 2, 3], [{"a": 2}, "even", "size", "even"], ["all"], 4) == found[:4]
