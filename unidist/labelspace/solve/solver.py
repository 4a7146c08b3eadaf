"""The integer program (Eq. 4): choose disjoint groups with the least sum of cost - lambda * classes saved."""

import math
from collections.abc import Collection, Mapping
from typing import TypeVar

from unidist.data.table import Floats
from unidist.errors import UnidistError
from unidist.labelspace import Group
from unidist.labelspace.graph import connected_sets
from unidist.labelspace.settings import Weighting

Cost = TypeVar("Cost", float, Floats)

_SCALE = 1e11  # CP-SAT takes integers, and real costs differ by as little as 1e-8
_LARGEST_TOTAL = 2.0**60


def objective_term(group: Group, cost: Cost, lambda_: float, weighting: Weighting) -> Cost:
    """Return what choosing a group adds to the objective. Merging pays if this is negative."""
    weight = len(group) if weighting == "size" else 1
    return weight * cost - lambda_ * (len(group) - 1)


def choose_groups(terms: Mapping[Group, float], required: Collection[int] = ()) -> list[Group]:
    """Return the disjoint groups with the least sum of terms that cover all `required` labels.

    The answer is proven optimal, and among equals it is the same every time, in any order of `terms`.
    """
    required = set(required)
    useful = sorted(group for group, term in terms.items() if term < 0 or not required.isdisjoint(group))
    # Groups that share no label do not interact, and many small programs solve faster than one large one.
    component = {label: number for number, members in enumerate(connected_sets(useful)) for label in members}
    programs: dict[int, dict[Group, float]] = {}
    for group in useful:
        programs.setdefault(component[group[0]], {})[group] = terms[group]
    return sorted(group for program in programs.values() for group in _solve(program, required))


def _solve(terms: dict[Group, float], required: set[int]) -> list[Group]:
    if len(terms) == 1:
        return list(terms)
    from ortools.sat.python import cp_model  # slow to import

    model = cp_model.CpModel()
    chosen = {group: model.new_bool_var("") for group in terms}
    rivals: dict[int, list[cp_model.IntVar]] = {}
    for group, variable in chosen.items():
        for label in group:
            rivals.setdefault(label, []).append(variable)
    for label, variables in rivals.items():
        if label in required:
            model.add_exactly_one(variables)
        else:
            model.add_at_most_one(variables)
    scale = min(_SCALE, _LARGEST_TOTAL / max(math.fsum(map(abs, terms.values())), 1))
    weights = [round(term * scale) for term in terms.values()]
    model.minimize(cp_model.LinearExpr.weighted_sum(list(chosen.values()), weights))

    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1  # Parallel search breaks ties by timing.
    # The linear relaxation is nearly always tight, so go straight to it.
    solver.parameters.linearization_level = 2
    solver.parameters.cp_model_presolve = False
    solver.parameters.cp_model_probing_level = 0
    solver.parameters.symmetry_level = 0
    solver.parameters.add_lp_constraints_lazily = False
    solver.parameters.catch_sigint_signal = False
    status = solver.solve(model)
    if status != cp_model.OPTIMAL:
        raise UnidistError(f"The solver ended with status {solver.status_name(status)}, not with an optimum.")
    return [group for group, variable in chosen.items() if solver.boolean_value(variable)]
