"""The search for groups to cost: those that linked pairs connect, with at most one label from each data set."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import combinations

from unidist.data.labels import Label
from unidist.labelspace import LARGE_GROUP, Group
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.graph import connected_sets
from unidist.labelspace.solve.linkage import linkage_groups

BEAM = 4  # groups of each size that are grown further, for each label
_MOST_PAIRS_FOR_BEAM = 5000


def search(
    labels: Sequence[Label],
    pairs: Sequence[Group],
    cost_of: Callable[[list[Group]], Sequence[float]],
    limit: int,
    apart: Collection[Group] = (),
) -> CostTable:
    """Cost the groups that `pairs` connect.

    A connected set of labels that has up to `limit` groups is costed in full. In a larger one every pair is costed.
    A beam search then grows the cheapest groups; or, in a very large one, average linkage picks a few. Only that
    looks at the pairs that must stay `apart`, since it could otherwise miss all groups that keep them so.
    """
    grower = _Grower(labels, pairs)
    in_full: list[Group] = []
    for_beam: list[Group] = []
    for_linkage: list[Group] = []
    for component in connected_sets(pairs):
        component_pairs = sorted(grower.grow((label,) for label in component))
        datasets = {labels[label].dataset for label in component}
        if groups := grower.all_groups(component_pairs, limit):
            in_full += groups
        elif len(datasets) <= LARGE_GROUP and len(component_pairs) <= _MOST_PAIRS_FOR_BEAM:
            for_beam += component_pairs
        else:
            for_linkage += component_pairs

    costs: dict[Group, float] = {}

    def measure(groups: Iterable[Group]) -> None:
        if batch := [group for group in dict.fromkeys(groups) if group not in costs]:
            costs.update(zip(batch, cost_of(batch), strict=True))

    measure([*in_full, *for_beam, *for_linkage])
    finished: list[Group] = []  # groups that no label can be added to
    frontier = for_beam
    while frontier:
        kept = _cheapest_for_each_label(frontier, costs)
        finished += [group for group in kept if not grower.grow([group])]
        frontier = sorted(grower.grow(kept))
        measure(frontier)
    if for_linkage:
        formed = linkage_groups(labels, {pair: costs[pair] for pair in for_linkage}, set(apart))
        measure(formed)
        finished += {label: group for group in formed for label in group}.values()
    # A rule may take one label out of a finished group, and what is left then needs a cost.
    measure(sorted(grower.shrink({group for group in finished if len(group) <= LARGE_GROUP})))
    partly_tried = costs.keys() - set(in_full)
    return CostTable(costs, exhaustive=all(grower.grow([group]) <= costs.keys() for group in partly_tried))


def candidates(tried: CostTable, tau: float) -> CostTable:
    """Keep the groups that cost at most tau for each class that they save."""
    cheap = {group: cost for group, cost in tried.costs.items() if cost / (len(group) - 1) <= tau}
    too_costly = {group: cost for group, cost in tried.costs.items() if group not in cheap}
    return CostTable(cheap, tried.exhaustive, too_costly)


class _Grower:
    """Makes connected groups from others, along the linked pairs."""

    def __init__(self, labels: Sequence[Label], pairs: Sequence[Group]) -> None:
        self._dataset = [label.dataset for label in labels]
        self._neighbours: list[set[int]] = [set() for _ in labels]
        for first, second in pairs:
            self._neighbours[first].add(second)
            self._neighbours[second].add(first)

    def grow(self, groups: Iterable[Group]) -> set[Group]:
        """Return all groups that come from adding one linked label to one of these."""
        grown = set()
        for group in groups:
            datasets = {self._dataset[member] for member in group}
            for label in set().union(*(self._neighbours[member] for member in group)):
                if self._dataset[label] not in datasets:
                    grown.add(tuple(sorted((*group, label))))
        return grown

    def shrink(self, groups: Iterable[Group]) -> set[Group]:
        """Return all connected groups that come from taking one label out of one of these."""
        smaller = {rest for group in groups if len(group) > 2 for rest in combinations(group, len(group) - 1)}
        return {group for group in smaller if connected_sets(self._links(group)) == [group]}

    def _links(self, group: Group) -> list[Group]:
        return [(first, second) for first, second in combinations(group, 2) if second in self._neighbours[first]]

    def all_groups(self, pairs: list[Group], limit: int) -> list[Group] | None:
        """Return all groups that grow from the pairs, or None if there are more than `limit`."""
        groups = list(pairs)
        level = pairs
        while level and len(groups) <= limit:
            level = sorted(self.grow(level))
            groups += level
        return groups if len(groups) <= limit else None


def _cheapest_for_each_label(groups: list[Group], costs: dict[Group, float]) -> list[Group]:
    """Keep each label's cheapest groups. With one beam for all labels, a cheap corner would starve the rest."""
    kept = []
    seen: Counter[int] = Counter()
    for group in sorted(groups, key=lambda group: (costs[group], group)):
        if any(seen[member] < BEAM for member in group):
            kept.append(group)
            seen.update(group)
    return kept
