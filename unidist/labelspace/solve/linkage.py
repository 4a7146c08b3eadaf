"""Average linkage: a few promising groups among labels that could form far too many."""

import heapq
from collections.abc import Collection, Mapping, Sequence
from itertools import product

from unidist.data.labels import Label
from unidist.labelspace import Group


def linkage_groups(labels: Sequence[Label], pair_costs: Mapping[Group, float], apart: Collection[Group]) -> list[Group]:
    """Join the two clusters whose pairs are cheapest on average, until none can be. Return each cluster as it forms.

    A pair without a cost counts as worse than any that has one. No cluster gets two labels of one data set, or a
    pair that must stay `apart`.
    """
    highest, lowest = max(pair_costs.values()), min(pair_costs.values())
    unlinked_cost = highest + (highest - lowest or 1)
    gains: dict[Group, dict[Group, float]] = {}  # between two clusters: the sum of what their pairs are below that
    for (first, second), cost in pair_costs.items():
        gains.setdefault((first,), {})[(second,)] = gains.setdefault((second,), {})[(first,)] = unlinked_cost - cost
    queue: list[tuple[float, Group, Group]] = [
        (cost - unlinked_cost, (first,), (second,)) for (first, second), cost in pair_costs.items()
    ]
    heapq.heapify(queue)

    def may_join(one: Group, other: Group) -> bool:
        return not any(
            labels[first].dataset == labels[second].dataset or (first, second) in apart or (second, first) in apart
            for first, second in product(one, other)
        )

    formed = []
    while queue:
        _, one, other = heapq.heappop(queue)
        if one not in gains or other not in gains or not may_join(one, other):
            continue
        joined = tuple(sorted(one + other))
        of_one, of_other = gains.pop(one), gains.pop(other)
        neighbours = [cluster for cluster in of_one | of_other if cluster in gains]
        gains[joined] = {}
        for cluster in neighbours:
            gain = gains[joined][cluster] = gains[cluster][joined] = of_one.get(cluster, 0) + of_other.get(cluster, 0)
            heapq.heappush(queue, (-gain / (len(joined) * len(cluster)), joined, cluster))
        formed.append(joined)
    return formed
