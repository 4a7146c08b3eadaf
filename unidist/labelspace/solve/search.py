"""The search for groups to cost: those that linked pairs connect, with at most one label from each data set."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

from unidist.data.labels import Label
from unidist.labelspace import Group
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.graph import connected_sets

BEAM = 4  # groups of each size that are grown further, for each label


def search(
    labels: Sequence[Label],
    pairs: Sequence[Group],
    cost_of: Callable[[list[Group]], Sequence[float]],
    limit: int,
) -> CostTable:
    """Cost the groups that `pairs` connect.

    A connected set of labels that has up to `limit` groups is costed in full. In a larger one, a beam search costs
    every pair and then grows only the cheapest groups, by one label at a time.
    """
    grower = _Grower(labels, pairs)
    batch: list[Group] = []  # to be costed next
    frontier: list[Group] = []  # the beam's latest groups
    for component in connected_sets(pairs):
        component_pairs = sorted(grower.grow((label,) for label in component))
        if groups := grower.all_groups(component_pairs, limit):
            batch += groups
        else:
            batch += component_pairs
            frontier += component_pairs

    costs: dict[Group, float] = {}
    beam_groups = list(frontier)
    spares: set[Group] = set()
    while batch:
        costs.update(zip(batch, cost_of(batch), strict=True))
        kept = _cheapest_for_each_label(frontier, costs)
        # A rule may take one label out of a finished group, and what is left then needs a cost.
        spares |= grower.shrink(group for group in kept if not grower.grow([group]))
        frontier = sorted(grower.grow(kept))
        batch = frontier or sorted(spares - costs.keys())
        beam_groups += batch
    return CostTable(costs, exhaustive=all(grower.grow([group]) <= costs.keys() for group in beam_groups))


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
