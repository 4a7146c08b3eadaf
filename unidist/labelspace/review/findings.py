"""All that was measured about merges: what the solver chooses from, and the reasons that users are given."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from unidist.data.labels import Label, references
from unidist.data.table import Floats
from unidist.labelspace import Group
from unidist.labelspace.costs.evidence import FEWEST_BOXES, LEARNT_AP, LEAST_AP, Evidence
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.settings import UnifyConfig
from unidist.labelspace.solve.search import candidates
from unidist.labelspace.solve.solver import objective_term
from unidist.labelspace.space import LabelSpace
from unidist.labelspace.witnesses.jury import Jury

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
    detector: "Findings | None" = None  # `auto` only: those of the `map` cost, if there is a detector
    fixed: int = 0  # So many first labels each stand for a class of an earlier run.

    @cached_property
    def candidates(self) -> CostTable:
        return candidates(self.tried, self.config.tau)

    @cached_property
    def names(self) -> list[str]:
        return references(self.labels)

    @property
    def of_detector(self) -> "Findings":
        """The findings that hold the `evidence`, if any do."""
        return self.detector or self

    @cached_property
    def weak_heads(self) -> list[int]:
        """The labels whose heads have learnt too little to be believed, if the `map` cost relies on them."""
        if self.evidence is None:
            return []
        return np.flatnonzero(self.evidence.ap.diagonal() < LEARNT_AP).tolist()

    def class_ids(self, space: LabelSpace) -> list[int]:
        return [*range(self.fixed), *space.class_ids(self.labels[self.fixed :])]

    def groups(self, space: LabelSpace) -> list[Group]:
        """Return each class's labels."""
        groups: list[Group] = [() for _ in space.classes]
        for label, class_id in enumerate(self.class_ids(space)):
            groups[class_id] += (label,)
        return groups

    def survival(self, group: Group) -> float | None:
        """Return the share of resamples in which the group is still a candidate, and still worth merging."""
        if group not in self.resampled:
            return None
        return float(np.mean(self.pays(group, self.resampled[group])))

    def pays(self, group: Group, costs: Floats) -> Floats:
        """Return 1 for each cost at which the group is a candidate that is worth merging, and 0 for the others."""
        saves = objective_term(group, costs, self.config.lambda_, self.config.weighting) < 0
        return (saves & (costs / (len(group) - 1) <= self.config.tau)).astype(float)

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
        if self.jury is not None and (unsure := [*filter(self.jury.doubts_merge.__getitem__, combinations(group, 2))]):
            first, second = min(unsure, key=self.jury.votes.__getitem__)
            doubts.append(f"the witnesses are unsure of {self.names[first]} and {self.names[second]}")
        survival = self.survival(group)
        if survival is not None and survival < LEAST_SURVIVAL:
            doubts.append(f"it survives only {survival:.0%} of resamples")
        return " and ".join(doubts)

    def aps(self, group: Group) -> dict[str, list[float]]:
        """Return APs on each member's boxes: of its `own` head, the best `cross` head and, if costed, the `merged`."""
        assert self.evidence is not None
        aps = {"own": [self._own_ap(member) for member in group], "cross": self.evidence.cross_aps(group).tolist()}
        return aps | ({"merged": self.merged[group]} if group in self.merged else {})

    def cells(self, group: Group) -> dict[str, object]:
        """Return a candidate's further columns in merge_costs.csv. Lists follow the order of the members."""
        cells: dict[str, object] = {"names": ";".join(self.names[member] for member in group)}
        measured = self.of_detector
        if measured.evidence is not None:
            aps, survival = measured.aps(group), measured.survival(group)
            for kind in ("own", "cross", "merged"):
                cells[f"{kind}_ap"] = ";".join(f"{ap:.4f}" for ap in aps.get(kind, ()))
            cells["boxes"] = ";".join(str(measured.evidence.boxes[member]) for member in group)
            cells["survival"] = "" if survival is None else f"{survival:.3g}"
        if measured.evidence is not None or self.jury is not None:
            cells["doubt"] = self.doubt(group)
        return cells

    def _own_ap(self, label: int) -> float:
        assert self.evidence is not None
        return self.merged[(label,)][0] if (label,) in self.merged else float(self.evidence.ap[label, label])
