"""All that was measured about merges: what the solver chooses from, and the reasons that users are given."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from unidist.data.labels import Label, references
from unidist.data.table import Floats
from unidist.labelspace import Group
from unidist.labelspace.costs.evidence import LEAST_AP, Evidence
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.settings import UnifyConfig
from unidist.labelspace.solve.search import candidates
from unidist.labelspace.solve.solver import objective_term

FEWEST_BOXES = 10
LEAST_SURVIVAL = 0.8


@dataclass(frozen=True)
class Findings:
    labels: Sequence[Label]
    config: UnifyConfig
    tried: CostTable
    # Three fields for the `map` cost, then one for the others.
    evidence: Evidence | None = None
    merged: dict[Group, list[float]] = field(default_factory=dict)  # each member's AP
    resampled: dict[Group, Floats] = field(default_factory=dict)  # see `resample_costs`
    pair_costs: Floats | None = None

    @cached_property
    def candidates(self) -> CostTable:
        return candidates(self.tried, self.config.tau)

    @cached_property
    def names(self) -> list[str]:
        return references(self.labels)

    def survival(self, group: Group) -> float | None:
        """The share of resamples in which the group is still a candidate, and still worth merging."""
        if group not in self.resampled:
            return None
        costs, config = self.resampled[group], self.config
        pays = objective_term(group, costs, config.lambda_, config.weighting) < 0
        return float(np.mean(pays & (costs / (len(group) - 1) <= config.tau)))

    def doubt(self, group: Group) -> str:
        """Why a merge should be looked at by a person; empty if nothing speaks against it."""
        doubts = []
        if self.evidence is not None:
            scarce = min(group, key=self.evidence.boxes.__getitem__)
            if self.evidence.boxes[scarce] < FEWEST_BOXES:
                doubts.append(f"{self.names[scarce]} has only {self.evidence.boxes[scarce]} validation boxes")
            blind = min(group, key=lambda member: self.merged[(member,)][0])
            if self.merged[(blind,)][0] <= LEAST_AP:
                doubts.append(f"{self.names[blind]} has next to no AP of its own")
        survival = self.survival(group)
        if survival is not None and survival < LEAST_SURVIVAL:
            doubts.append(f"it survives only {survival:.0%} of resamples")
        return " and ".join(doubts)

    def aps(self, group: Group) -> list[tuple[float, float, float]]:
        """On each member's boxes: its own AP, the best of the other members' heads, and the merged one."""
        assert self.evidence is not None
        own = [self.merged[(member,)][0] for member in group]
        return list(zip(own, self.evidence.cross_aps(group).tolist(), self.merged[group], strict=True))

    def cells(self, group: Group) -> dict[str, object]:
        """A candidate's further columns in merge_costs.csv. Lists follow the order of the members."""
        cells: dict[str, object] = {"names": ";".join(self.names[member] for member in group)}
        if self.evidence is None:
            return cells
        own, cross, merged = zip(*self.aps(group), strict=True)
        survival = self.survival(group)
        return cells | {
            "own_ap": _listed(own),
            "cross_ap": _listed(cross),
            "merged_ap": _listed(merged),
            "boxes": ";".join(str(self.evidence.boxes[member]) for member in group),
            "survival": "" if survival is None else f"{survival:.3g}",
            "doubt": self.doubt(group),
        }


def _listed(aps: Sequence[float]) -> str:
    return ";".join(f"{ap:.4f}" for ap in aps)
