"""The `map` cost (Eq. 6): the AP that a group's members lose by merging. Sharded by candidate."""

import math
from collections.abc import Sequence

from unidist.labelspace import Group
from unidist.labelspace.costs.scorer import MergeScorer
from unidist.parallel import Map, map_in_batches


class MapCost:
    def __init__(self, scorer: MergeScorer, mapper: Map) -> None:
        self._trial, self._mapper = scorer, mapper
        self.merged: dict[Group, list[float]] = {}  # each member's AP; a group of one has the own AP

    def __call__(self, groups: list[Group]) -> list[float]:
        judged = self._trial.judged
        alone = sorted({(member,) for group in groups for member in judged(group)} - self.merged.keys())
        wanted = alone + groups
        aps = map_in_batches(self._mapper, _merged_aps, self._trial, wanted, "Costing merges")
        self.merged.update(zip(wanted, aps, strict=True))
        return [
            math.fsum(
                self.merged[(member,)][0] - merged
                for member, merged in zip(judged(group), self.merged[group], strict=True)
            )
            for group in groups
        ]


def _merged_aps(scorer: MergeScorer, groups: Sequence[Group]) -> list[list[float]]:
    return [[scorer.ap(group, member) for member in scorer.judged(group)] for group in groups]
