"""All that was measured about merges: what the solver chooses from, and the reasons that users are given."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from unidist.data.labels import Label, references
from unidist.data.table import Floats
from unidist.labelspace import Group
from unidist.labelspace.costs.evidence import LEAST_AP, Evidence
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.settings import UnifyConfig
from unidist.labelspace.solve.search import candidates
from unidist.labelspace.solve.solver import objective_term
from unidist.labelspace.witnesses.jury import Jury

FEWEST_BOXES = 10
LEAST_SURVIVAL = 0.8


@dataclass(frozen=True)
class Findings:
    labels: Sequence[Label]
    config: UnifyConfig
    tried: CostTable
    evidence: Evidence | None = None  # `map` cost only
    merged: dict[Group, list[float]] = field(default_factory=dict)  # `map` cost only; see `MapCost.merged`
    resampled: dict[Group, Floats] = field(default_factory=dict)  # `map` cost only; see `resample_costs`
    pair_costs: Floats | None = None  # `distortion` and `text` only; see `PairCost`
    jury: Jury | None = None  # `auto` only

    @cached_property
    def candidates(self) -> CostTable:
        return candidates(self.tried, self.config.tau)

    @cached_property
    def names(self) -> list[str]:
        return references(self.labels)

    def survival(self, group: Group) -> float | None:
        """Return the share of resamples in which the group is still a candidate, and still worth merging."""
        if group not in self.resampled:
            return None
        costs = self.resampled[group]
        pays = objective_term(group, costs, self.config.lambda_, self.config.weighting) < 0
        return float(np.mean(pays & (costs / (len(group) - 1) <= self.config.tau)))

    def doubt(self, group: Group) -> str:
        """Say why a person should look at a merge. The text is empty if nothing speaks against it."""
        doubts = []
        if self.evidence is not None:
            scarce = min(group, key=self.evidence.boxes.__getitem__)
            if self.evidence.boxes[scarce] < FEWEST_BOXES:
                doubts.append(f"{self.names[scarce]} has only {self.evidence.boxes[scarce]} validation boxes")
            weakest = min(group, key=self._own_ap)
            if self._own_ap(weakest) <= LEAST_AP:
                doubts.append(f"{self.names[weakest]} has next to no AP of its own")
        if self.jury is not None:
            unsure = [pair for pair in combinations(group, 2) if self.jury.doubts_merge[pair]]
            if unsure:
                first, second = min(unsure, key=self.jury.votes.__getitem__)
                statements = ", and ".join(self.jury.statements(first, second))
                doubts.append(f"of {self.names[first]} and {self.names[second]}, {statements}")
        survival = self.survival(group)
        if survival is not None and survival < LEAST_SURVIVAL:
            doubts.append(f"it survives only {survival:.0%} of resamples")
        return " and ".join(doubts)

    def aps(self, group: Group) -> dict[str, list[float]]:
        """Return three APs on each member's boxes: of its `own` head, the best `cross` head, and the `merged` one."""
        assert self.evidence is not None
        return {
            "own": [self._own_ap(member) for member in group],
            "cross": self.evidence.cross_aps(group).tolist(),
            "merged": self.merged[group],
        }

    def cells(self, group: Group) -> dict[str, object]:
        """Return a candidate's further columns in merge_costs.csv. Lists follow the order of the members."""
        cells: dict[str, object] = {"names": ";".join(self.names[member] for member in group)}
        if self.jury is not None:
            return cells | {"doubt": self.doubt(group)}
        if self.evidence is None:
            return cells
        for kind, aps in self.aps(group).items():
            cells[f"{kind}_ap"] = ";".join(f"{ap:.4f}" for ap in aps)
        survival = self.survival(group)
        return cells | {
            "boxes": ";".join(str(self.evidence.boxes[member]) for member in group),
            "survival": "" if survival is None else f"{survival:.3g}",
            "doubt": self.doubt(group),
        }

    def _own_ap(self, label: int) -> float:
        return self.merged[(label,)][0]
