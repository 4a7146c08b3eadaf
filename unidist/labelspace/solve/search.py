"""Which groups get a cost: those that linked pairs connect, with one label at most from each data set."""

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
    """Cost every group of a component that has up to `limit`; in a larger one, grow the cheapest only."""
    grower = _Grower(labels, pairs)
    batch: list[Group] = []  # to be costed next
    frontier: list[Group] = []  # of the components beyond the limit
    for component in connected_sets(pairs):
        own_pairs = sorted(grower.grow((label,) for label in component))
        groups = grower.all_groups(own_pairs, limit)
        batch += groups or own_pairs
        frontier += [] if groups else own_pairs

    costs: dict[Group, float] = {}
    beamed, spares = list(frontier), set()
    while batch:
        costs.update(zip(batch, cost_of(batch), strict=True))
        kept = _cheapest_for_each_label(frontier, costs)
        # A rule may take one label out of a finished group, and what is left then needs a cost.
        spares |= grower.shrink(group for group in kept if not grower.grow([group]))
        frontier = sorted(grower.grow(kept))
        batch = frontier or sorted(spares - costs.keys())
        beamed += batch
    return CostTable(costs, exhaustive=all(grower.grow([group]) <= costs.keys() for group in beamed))


def candidates(tried: CostTable, tau: float) -> CostTable:
    cheap = {group: cost for group, cost in tried.costs.items() if cost / (len(group) - 1) <= tau}
    return CostTable(
        cheap, tried.exhaustive, {group: cost for group, cost in tried.costs.items() if group not in cheap}
    )


class _Grower:
    def __init__(self, labels: Sequence[Label], pairs: Sequence[Group]) -> None:
        self._dataset = [label.dataset for label in labels]
        self._neighbours: list[set[int]] = [set() for _ in labels]
        for first, second in pairs:
            self._neighbours[first].add(second)
            self._neighbours[second].add(first)

    def grow(self, groups: Iterable[Group]) -> set[Group]:
        """All groups that one more linked label makes of these."""
        grown = set()
        for group in groups:
            datasets = {self._dataset[member] for member in group}
            for label in set().union(*(self._neighbours[member] for member in group)):
                if self._dataset[label] not in datasets:
                    grown.add(tuple(sorted((*group, label))))
        return grown

    def shrink(self, groups: Iterable[Group]) -> set[Group]:
        """All connected groups that these leave when they lose one label."""
        smaller = {rest for group in groups if len(group) > 2 for rest in combinations(group, len(group) - 1)}
        return {group for group in smaller if connected_sets(self._links(group)) == [group]}

    def _links(self, group: Group) -> list[Group]:
        return [(first, second) for first, second in combinations(group, 2) if second in self._neighbours[first]]

    def all_groups(self, pairs: list[Group], limit: int) -> list[Group] | None:
        groups, level = list(pairs), pairs
        while level and len(groups) <= limit:
            level = sorted(self.grow(level))
            groups += level
        return groups if len(groups) <= limit else None


def _cheapest_for_each_label(groups: list[Group], costs: dict[Group, float]) -> list[Group]:
    """One beam for the whole component would let a cheap corner of it starve the rest."""
    kept, seen = [], Counter[int]()
    for group in sorted(groups, key=lambda group: (costs[group], group)):
        if any(seen[member] < BEAM for member in group):
            kept.append(group)
            seen.update(group)
    return kept
