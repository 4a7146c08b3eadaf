"""The integer program (Eq. 4): choose disjoint groups with the least sum of cost - lambda * classes saved."""

import math
import time
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple, TypeVar

from unidist.console import track
from unidist.data.table import Floats
from unidist.labelspace import TIME_LIMIT, Group
from unidist.labelspace.graph import connected_sets
from unidist.labelspace.settings import Weighting

Cost = TypeVar("Cost", float, Floats)

_SCALE = 1e11  # CP-SAT takes integers, and real costs differ by as little as 1e-8
_LARGEST_TOTAL = 2.0**60


class Solution(NamedTuple):
    groups: list[Group]
    is_optimal: bool  # False if the time ran out before that was proven


def objective_term(group: Group, cost: Cost, lambda_: float, weighting: Weighting) -> Cost:
    """Return what choosing a group adds to the objective. Merging pays if this is negative."""
    weight = len(group) if weighting == "size" else 1
    return weight * cost - lambda_ * (len(group) - 1)


def choose_groups(
    terms: Mapping[Group, float], required: Collection[int] = (), seconds: float = TIME_LIMIT
) -> Solution:
    """Return the disjoint groups with the least sum of terms that cover all `required` labels.

    Among equal optima the answer is the same every time, in any order of `terms`. After `seconds`, it is the best
    one found so far.
    """
    required = set(required)
    useful = sorted(group for group, term in terms.items() if term < 0 or not required.isdisjoint(group))
    # Groups that share no label do not interact, and many small programs solve faster than one large one.
    component = {label: number for number, members in enumerate(connected_sets(useful)) for label in members}
    programs: dict[int, dict[Group, float]] = {}
    for group in useful:
        programs.setdefault(component[group[0]], {})[group] = terms[group]

    chosen: list[Group] = []
    contested = []
    for program in sorted(programs.values(), key=len):
        if groups := _uncontested(program):
            chosen += groups
        else:
            contested.append(program)
    solutions = _ProgramSolver(required, seconds).solve_all(contested) if contested else []
    chosen += [group for solution in solutions for group in solution.groups]
    return Solution(sorted(chosen), all(solution.is_optimal for solution in solutions))


def _uncontested(terms: Mapping[Group, float]) -> set[Group]:
    """Return the labels' favourite groups if they are disjoint, since no other choice is then as good; or else none.

    A label's favourite is the one group in which its equal share of the term is the lowest, and negative.
    """
    if len(terms) == 1:
        return set(terms)
    favourites: dict[int, tuple[float, Group]] = {}
    for share, group in sorted((term / len(group), group) for group, term in terms.items()):
        for label in group:
            best_share, favourite = favourites.setdefault(label, (share, group))
            if best_share >= 0 or (favourite != group and share - best_share < 1 / _SCALE):
                return set()
    groups = {group for _, group in favourites.values()}
    return groups if sum(map(len, groups)) == len(favourites) else set()


class _ProgramSolver:
    """Runs CP-SAT in a thread, since Python hears no signal while it is in there."""

    def __init__(self, required: set[int], seconds: float) -> None:
        from ortools.sat.python import cp_model  # slow to import

        self._required = required
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._solver = cp_model.CpSolver()
        parameters = self._solver.parameters
        parameters.num_workers = 1  # Parallel search breaks ties by timing.
        # The linear relaxation is nearly always tight, so go straight to it.
        parameters.linearization_level = 2
        parameters.cp_model_presolve = False
        parameters.cp_model_probing_level = 0
        parameters.symmetry_level = 0
        parameters.add_lp_constraints_lazily = False
        parameters.catch_sigint_signal = False

    def solve_all(self, programs: list[dict[Group, float]]) -> list[Solution]:
        with ThreadPoolExecutor(1) as pool:
            futures = [pool.submit(self._solve, program) for program in programs]
            try:
                if wait(futures, timeout=1).not_done:
                    with track("Choosing merges, in seconds of the time limit", math.ceil(self._seconds)) as tracker:
                        while left := len(wait(futures, timeout=1).not_done):
                            spent = min(self._seconds - self._seconds_left, self._seconds)
                            tracker.update(round(spent), f"{left} of {len(programs)} sets of labels are open")
            except KeyboardInterrupt:
                self._deadline = 0
                while wait(futures, timeout=0.05).not_done:
                    self._solver.stop_search()
                raise
        return [future.result() for future in futures]

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _solve(self, terms: dict[Group, float]) -> Solution:
        from ortools.sat.python import cp_model

        if self._seconds_left <= 0:
            return Solution(_greedy(terms), False)
        model = cp_model.CpModel()
        chosen = {group: model.new_bool_var("") for group in terms}
        of_label: dict[int, list[cp_model.IntVar]] = {}
        for group, variable in chosen.items():
            for label in group:
                of_label.setdefault(label, []).append(variable)
        for label, variables in of_label.items():
            if label in self._required:
                model.add_exactly_one(variables)
            else:
                model.add_at_most_one(variables)
        scale = min(_SCALE, _LARGEST_TOTAL / max(math.fsum(map(abs, terms.values())), 1))
        weights = [round(term * scale) for term in terms.values()]
        model.minimize(cp_model.LinearExpr.weighted_sum(list(chosen.values()), weights))

        self._solver.parameters.max_time_in_seconds = max(self._seconds_left, 0)
        status = self._solver.solve(model)
        if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            return Solution(_greedy(terms), False)
        found = [group for group, variable in chosen.items() if self._solver.boolean_value(variable)]
        if status == cp_model.OPTIMAL:
            return Solution(found, True)
        return Solution(min(found, _greedy(terms), key=lambda groups: sum(map(terms.__getitem__, groups))), False)


def _greedy(terms: Mapping[Group, float]) -> list[Group]:
    """Take the best groups that still fit. Required labels get covered, since forced labels only occur together."""
    chosen: list[Group] = []
    taken: set[int] = set()
    for group in sorted(terms, key=lambda group: (terms[group], group)):
        if taken.isdisjoint(group):
            chosen.append(group)
            taken.update(group)
    return chosen
