"""From a table of costs to a label space."""

import math
from collections.abc import Sequence

from unidist.data.labels import Label
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.settings import Weighting
from unidist.labelspace.solve.rules import Rules
from unidist.labelspace.solve.solver import choose_groups, objective_term
from unidist.labelspace.space import LabelSpace, name_classes


def learn_label_space(
    labels: Sequence[Label], table: CostTable, lambda_: float, weighting: Weighting, rules: Rules | None = None
) -> LabelSpace:
    """Classes come in the order of their first labels, so equal groups always get equal ids."""
    rules = rules or Rules()
    allowed = rules.allowed_groups(table, labels)
    terms = {group: objective_term(group, cost, lambda_, weighting) for group, cost in allowed.items()}
    merged = choose_groups(terms, rules.required)
    alone = set(range(len(labels))).difference(*merged)
    groups = sorted([*merged, *((label,) for label in alone)])
    classes = name_classes(groups, labels, rules.class_names(groups, labels))
    return LabelSpace(classes, math.fsum(terms[group] for group in merged), table.exhaustive)
