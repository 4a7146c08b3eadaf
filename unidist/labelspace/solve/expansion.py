"""Appendix B: match a new data set's labels, one to one, to the classes of a finished label space.

The classes are tried as the labels of one more data set, which comes first and has no boxes.
"""

from collections.abc import Sequence

from unidist.data.labels import Label, references
from unidist.errors import InputError
from unidist.labelspace import Group
from unidist.labelspace.costs.evidence import Evidence, pairs_across_datasets
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.graph import connected_sets
from unidist.labelspace.settings import UnifyConfig
from unidist.labelspace.solve.rules import Rules, resolve_rules
from unidist.labelspace.solve.solver import choose_groups
from unidist.labelspace.space import LabelSpace, UnifiedClass, name_classes


def classes_as_labels(space: LabelSpace) -> list[Label]:
    return [Label("", str(index), own.name) for index, own in enumerate(space.classes)]


def pairs_to_try(evidence: Evidence, labels: Sequence[Label], tau: float) -> list[Group]:
    """Evidence is one-sided here: a class must convince on the new label's boxes."""
    return pairs_across_datasets(evidence.convincing(tau), labels)


def expansion_rules(config: UnifyConfig, space: LabelSpace, new: Sequence[Label]) -> Rules:
    """The rules that name a new label, with each old label standing for its class."""
    members, first_new = [*space.labels, *new], len(space.classes)
    place = [*space.class_ids(space.labels), *range(first_new, first_new + len(new))]
    rules = resolve_rules(config, members)
    force = [group for group in rules.forced if place[group[-1]] >= first_new]
    forced = connected_sets([place[member] for member in group] for group in force)
    forbidden = [(place[first], place[second]) for first, second in rules.forbidden]
    for group in forced:
        if len(group) > 2 or group in forbidden:
            named = ", ".join(references(members)[member] for own in force for member in own if place[member] in group)
            raise InputError(f"unify.force: {named} cannot share a class without changing the old ones, or a `forbid`.")
    return Rules(forced, list(forbidden), {place[label]: name for label, name in rules.names.items()})


def expanded_space(
    space: LabelSpace, labels: Sequence[Label], costs: dict[Group, float], limit: float, rules: Rules
) -> LabelSpace:
    """Classes keep their ids and names. Labels that join none below a cost of `limit` are appended."""
    terms = {pair: cost - limit for pair, cost in rules.allowed_groups(CostTable(costs), labels).items()}
    joins = {pair[0]: pair[1] for pair in choose_groups(terms, rules.required)}
    kept = tuple(
        UnifiedClass(own.name, (*own.members, labels[joins[index]])) if index in joins else own
        for index, own in enumerate(space.classes)
    )
    alone = [label for label in range(len(kept), len(labels)) if label not in joins.values()]
    chosen = {position: rules.names[label] for position, label in enumerate(alone) if label in rules.names}
    added = name_classes([(label,) for label in alone], labels, chosen, taken=[own.name for own in kept])
    return LabelSpace(kept + added, exhaustive=space.exhaustive)
