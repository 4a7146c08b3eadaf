"""From a table of costs to a label space."""

import math
from collections.abc import Sequence
from dataclasses import replace

from unidist.console import log
from unidist.data.labels import Label
from unidist.labelspace import TIME_LIMIT
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.settings import Weighting
from unidist.labelspace.solve.expansion import expanded_classes
from unidist.labelspace.solve.rules import Rules
from unidist.labelspace.solve.solver import choose_groups, objective_term
from unidist.labelspace.space import LabelSpace, name_classes


def learn_label_space(
    labels: Sequence[Label],
    table: CostTable,
    lambda_: float,
    weighting: Weighting,
    rules: Rules | None = None,
    fixed: LabelSpace | None = None,
    seconds: float = TIME_LIMIT,
) -> LabelSpace:
    """Choose the best merges. Classes come in the order of their first labels, so equal groups get equal ids.

    With `fixed` classes, `labels` is the list from `with_fixed_classes`, and those classes keep their ids and names.
    """
    rules = rules or Rules()
    allowed = rules.allowed_groups(table, labels)
    terms = {group: objective_term(group, cost, lambda_, weighting) for group, cost in allowed.items()}
    merged, is_optimal = choose_groups(terms, rules.required, seconds)
    if not is_optimal:
        log.warning("The solver stopped at its time limit, %g s. A better label space may exist.", seconds)
    alone = set(range(len(labels))).difference(*merged)
    groups = sorted([*merged, *((label,) for label in alone)])
    if fixed is not None:
        classes = expanded_classes(fixed, groups, labels, rules.names)
        return replace(fixed, classes=classes, objective=None, exhaustive=fixed.exhaustive and is_optimal)
    classes = name_classes(groups, labels, rules.class_names(groups, labels))
    return LabelSpace(classes, math.fsum(terms[group] for group in merged), table.exhaustive and is_optimal)
