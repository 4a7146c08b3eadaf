"""Trying merged detectors on the validation sets. A `Trial` is what the actors share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from unidist.data.labels import Label
from unidist.data.table import Indices
from unidist.labelspace import Group
from unidist.labelspace.costs.merged import Mean, Union
from unidist.scoring.kernels import Outcomes, average_precision, match
from unidist.scoring.truth import Truth

IOU = 0.5


@dataclass(frozen=True)
class MergeScorer:
    labels: Sequence[Label]  # each data set's together, in the order of its truth
    truths: Mapping[str, Truth]  # of the data sets that have a validation split
    detectors: Mapping[str, Union | Mean]  # on each of those

    @cached_property
    def first_label(self) -> dict[str, int]:
        return {label.dataset: index for index, label in reversed(list(enumerate(self.labels)))}

    def truth_of(self, label: int) -> tuple[Truth, int]:
        """The truth of a label's data set, and the label's position in it."""
        dataset = self.labels[label].dataset
        return self.truths[dataset], label - self.first_label[dataset]

    def judged(self, group: Group) -> list[int]:
        """The members whose data set has a validation split."""
        return [member for member in group if self.labels[member].dataset in self.truths]

    def outcomes(self, group: Group, label: int) -> tuple[Indices, Outcomes]:
        """Match the group's merged detector against one label's boxes; return images and outcomes."""
        image, xywh, _ = self.detectors[self.labels[label].dataset].detect(group)
        return image, match(*self.truth_of(label), image, xywh, IOU)

    def ap(self, group: Group, label: int) -> float:
        truth, position = self.truth_of(label)
        return average_precision(self.outcomes(group, label)[1], truth.positives[position])
