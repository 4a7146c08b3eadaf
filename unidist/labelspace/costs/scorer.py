"""Scoring merged detectors on the validation sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from unidist.data.labels import Label
from unidist.data.table import Indices
from unidist.labelspace import Group
from unidist.labelspace.costs.merged import MeanDetector, UnionDetector
from unidist.scoring.kernels import Outcomes, average_precision, match
from unidist.scoring.truth import Truth

IOU = 0.5


@dataclass(frozen=True)
class MergeScorer:
    """All that is needed to compute the AP of any merge. The actors share one."""

    labels: Sequence[Label]  # grouped by data set, each in the order of its ground truth
    truths: Mapping[str, Truth]  # the ground truth of each data set that has a validation split
    detectors: Mapping[str, UnionDetector | MeanDetector]  # the detections on each of those splits

    @cached_property
    def first_label(self) -> dict[str, int]:
        """The position of each data set's first label."""
        return {label.dataset: index for index, label in reversed(list(enumerate(self.labels)))}

    def truth_of(self, label: int) -> tuple[Truth, int]:
        """Return the ground truth of a label's data set, and the label's position in it."""
        dataset = self.labels[label].dataset
        return self.truths[dataset], label - self.first_label[dataset]

    def judged(self, group: Group) -> list[int]:
        """Return the members whose data set has a validation split."""
        return [member for member in group if self.labels[member].dataset in self.truths]

    def outcomes(self, group: Group, label: int) -> tuple[Indices, Outcomes]:
        """Match the group's merged detector to one label's boxes. Return each detection's image and outcome."""
        image, xywh, _ = self.detectors[self.labels[label].dataset].detect(group)
        return image, match(*self.truth_of(label), image, xywh, IOU)

    def ap(self, group: Group, label: int) -> float:
        """Return the AP of the group's merged detector on one label's boxes."""
        truth, position = self.truth_of(label)
        return average_precision(self.outcomes(group, label)[1], truth.positives[position])
