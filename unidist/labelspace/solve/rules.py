"""The user's rules on merges: `unify.force`, `unify.forbid` and `unify.names`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

from unidist.data.labels import Label, find_label, references
from unidist.errors import InputError, SourceError
from unidist.labelspace import Group
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.graph import connected_sets
from unidist.labelspace.settings import UnifyConfig


@dataclass(frozen=True)
class Rules:
    forced: list[Group] = field(default_factory=list)  # disjoint
    forbidden: list[Group] = field(default_factory=list)  # pairs
    names: dict[int, str] = field(default_factory=dict)  # for the class that holds a label

    @property
    def required(self) -> list[int]:
        """The labels that may not stay alone."""
        return [label for group in self.forced for label in group]

    def allowed_groups(self, table: CostTable, labels: Sequence[Label]) -> dict[Group, float]:
        """Return the groups that keep the rules, with their costs.

        A label brings the labels forced to it along, at no cost unless the whole group has been costed.
        """
        forced_with = {label: group for group in self.forced for label in group}
        forbidden = set(self.forbidden)
        completed = {}
        # Of the groups that are completed to the same one, the last wins: the largest, and then the cheapest.
        for group, cost in sorted(table.costs.items(), key=lambda entry: (len(entry[0]), -entry[1])):
            members = {label for member in group for label in forced_with.get(member, (member,))}
            completed[tuple(sorted(members))] = cost

        allowed = {group: table.too_costly.get(group, 0.0) for group in self.forced}
        for group, cost in completed.items():
            repeats_dataset = len({labels[member].dataset for member in group}) < len(group)
            is_forbidden = bool(forbidden) and not forbidden.isdisjoint(combinations(group, 2))
            if not (repeats_dataset or is_forbidden or group in table.too_costly):
                allowed[group] = cost
        return allowed

    def class_names(self, groups: Sequence[Group], labels: Sequence[Label]) -> dict[int, str]:
        """Return the chosen names by position in `groups`. Refuse two names for a class, or one name for two."""
        position = {label: index for index, group in enumerate(groups) for label in group}
        known = references(labels)
        for first, second in combinations(self.names, 2):
            together = position[first] == position[second]
            if together != (self.names[first] == self.names[second]):
                state, rule = ("one class", "forbid") if together else ("two classes", "force")
                raise SourceError(
                    "unify.names",
                    f"{known[first]} is named '{self.names[first]}' and {known[second]} "
                    f"'{self.names[second]}', but they are {state}. Change a name, or {rule} the merge.",
                )
        return {position[label]: name for label, name in self.names.items()}


def resolve_rules(config: UnifyConfig, labels: Sequence[Label]) -> Rules:
    """Find the labels that the rules name, and refuse rules that contradict each other."""
    known = references(labels)

    def find(key: str, rule: Sequence[str]) -> Group:
        group = tuple(sorted({find_label(reference, labels, f"unify.{key}") for reference in rule}))
        if len(group) < 2:
            raise SourceError(f"unify.{key}", f"[{', '.join(rule)}] should name two or more different labels.")
        return group

    def quoted(groups: Sequence[Group]) -> str:
        return " and ".join(f"[{', '.join(known[label] for label in group)}]" for group in groups)

    force = [find("force", rule) for rule in config.force]
    forbid_rules = [find("forbid", rule) for rule in config.forbid]
    forbid = {pair: rule for rule in forbid_rules for pair in combinations(rule, 2)}
    names = {find_label(reference, labels, "unify.names"): name for reference, name in config.names.items()}
    forced = connected_sets(force)
    for group in forced:
        causes = f"unify.force {quoted([rule for rule in force if rule[0] in group])}"
        for first, second in combinations(group, 2):
            clash = f"{causes} puts {known[first]} and {known[second]} in one class"
            if labels[first].dataset == labels[second].dataset:
                raise InputError(f"{clash}, which can hold only one label of each data set. Drop a rule.")
            if (first, second) in forbid:
                raise InputError(
                    f"{clash}, and unify.forbid {quoted([forbid[first, second]])} keeps them apart. Drop a rule."
                )
            if first in names and second in names and names[first] != names[second]:
                raise InputError(f"{clash}, and unify.names calls it '{names[first]}' and '{names[second]}'. Keep one.")
    return Rules(forced, sorted(forbid), names)
