"""What the report shows of each label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unidist.data.labels import Label, printed_names, references
from unidist.labelspace.costs.evidence import FEWEST_BOXES
from unidist.report.contents import Contents
from unidist.scoring.truth import index_truth

NOTABLE_DROP = 0.05  # in AP50, from the first model to the last


@dataclass(frozen=True)
class LabelRow:
    reference: str  # dataset:name
    dataset: str
    name: str
    class_id: int
    class_name: str
    boxes: int | None  # in the validation split; None without one
    top_up: int  # training boxes that merges were also measured on
    scores: Mapping[str, Mapping[str, Any]]  # by model

    def is_scored(self, model: str) -> bool:
        """Whether the model has a score for this label, on enough boxes to go by."""
        return model in self.scores and (self.boxes or 0) >= FEWEST_BOXES

    def ap50(self, model: str) -> float:
        return self.scores[model]["AP50"] or 0

    def drops(self, first: str, last: str) -> bool:
        """Whether the last model is notably worse at this label than the first."""
        return self.is_scored(first) and self.is_scored(last) and self.ap50(first) - self.ap50(last) > NOTABLE_DROP


def label_rows(contents: Contents, labels: Sequence[Label], models: Sequence[str]) -> list[LabelRow]:
    boxes: dict[Label, int] = {}
    for dataset in contents.datasets:
        if "val" in dataset.splits:
            split = dataset.splits["val"]
            boxes.update(zip(split.labels, index_truth(split).positives.tolist(), strict=True))
    detector = contents.review.findings.detector if contents.review else None
    measured = boxes if detector is None else dict(zip(labels, detector.evidence.boxes.tolist(), strict=True))

    rows = []
    for label, reference, name, class_id in zip(
        labels, references(labels), printed_names(labels), contents.space.class_ids(labels), strict=True
    ):
        scores = {}
        for model in models:
            if entry := contents.metrics[model].get(label.dataset, {}).get("classes", {}).get(name):
                scores[model] = entry
        class_name = contents.space.classes[class_id].name
        top_up = measured.get(label, 0) - boxes.get(label, 0)
        rows.append(LabelRow(reference, label.dataset, name, class_id, class_name, boxes.get(label), top_up, scores))
    return rows
