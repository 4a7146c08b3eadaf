"""Applying what people have accepted and rejected. It changes the targets, and never a source file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unidist.completion.overlaps import SAME_OBJECT_IOU, overlaps
from unidist.completion.suggestions import Decision, Suggestion
from unidist.console import log
from unidist.data.images.decoding import ImageFinder
from unidist.data.labels import plain_name, printed_names
from unidist.data.table import Annotations, Detections
from unidist.data.targets import NOWHERE, Targets
from unidist.errors import SourceError, some, suggest
from unidist.labelspace.space import LabelSpace
from unidist.storage import Location

_SAME_BOX_IOU = 0.9  # A spreadsheet may have rounded it.


@dataclass(frozen=True)
class Decided:
    """The decisions on one split."""

    split: Annotations
    space: LabelSpace
    decisions: Sequence[Decision] = ()
    file: Location | None = None

    def targets(self) -> Targets:
        """Return the split's targets, with all that was accepted."""
        accepted = [decision for decision in self._in_known_images if decision.is_accepted]
        rows = self._rows([decision for decision in accepted if not _adds_a_box(decision.suggestion)])
        targets = Targets.of(self._corrected(rows), self.space.class_ids(self.split.labels))
        refined = {row: decision for decision, row in rows.items() if decision.suggestion.kind == "refined-label"}
        added = self._as_detections(decision for decision in accepted if _adds_a_box(decision.suggestion))
        children = self._as_detections(refined.values())
        names = {class_id: self.space.classes[class_id].name for class_id in sorted({*added.label, *children.label})}
        targets = targets.with_classes(names, NOWHERE).refined(np.array(list(refined), int), children)
        return targets.with_boxes(_not_yet_in(targets, added))

    def rejected(self) -> Detections:
        """Return the boxes that are known not to be of their class."""
        refused = (decision for decision in self._in_known_images if not decision.is_accepted)
        return self._as_detections(each for each in refused if each.suggestion.kind not in ("wrong-label", "bad-box"))

    @cached_property
    def _in_known_images(self) -> dict[Decision, int]:
        """Each decision with its image's row. Of several on one suggestion, the last counts."""
        files = self.split.images.file.to_pylist() if self.decisions else []
        finder, row_of = ImageFinder(files), {file: row for row, file in enumerate(files)}
        latest = {decision.suggestion._replace(score=0): decision for decision in self.decisions}.values()
        found = {decision: finder.find(decision.suggestion.image) for decision in latest}
        self._warn_of([decision for decision, file in found.items() if file is None], "image")
        return {decision: row_of[file] for decision, file in found.items() if file is not None}

    def _rows(self, decisions: Sequence[Decision]) -> dict[Decision, int]:
        """Return the box that each decision is about."""
        labels = [self._label(decision.suggestion.label, decision) for decision in decisions]
        named = self._boxes(decisions, labels)
        boxes = self.split.boxes
        pairs = overlaps(named, boxes, _SAME_BOX_IOU)
        pairs = pairs.take(np.argsort(pairs.iou, kind="stable"))  # The nearest comes last, and stays.
        is_same = (named.label[pairs.detection] == boxes.label[pairs.box]) & ~boxes.crowd[pairs.box]
        numbered = zip(pairs.detection[is_same].tolist(), pairs.box[is_same].tolist(), strict=True)
        rows = {decisions[number]: row for number, row in numbered}
        self._warn_of([decision for decision in decisions if decision not in rows], "box")
        return rows

    def _corrected(self, rows: dict[Decision, int]) -> Annotations:
        if not rows:
            return self.split
        boxes = self.split.boxes
        label, xywh, is_moved = boxes.label.copy(), boxes.xywh.copy(), np.zeros(len(boxes), bool)
        for decision, row in rows.items():
            if decision.suggestion.kind == "wrong-label":
                label[row] = self._label(decision.suggestion.suggested, decision)
            elif decision.suggestion.kind == "bad-box":
                xywh[row], is_moved[row] = decision.suggestion.better_xywh, True
        mask = pc.if_else(is_moved, pa.nulls(len(boxes), boxes.mask.type), boxes.mask)
        area = np.where(is_moved, np.nan, boxes.area)
        return replace(self.split, boxes=replace(boxes, label=label, xywh=xywh, mask=mask, area=area))

    def _as_detections(self, chosen: Iterable[Decision]) -> Detections:
        """Return the suggested boxes, each with its suggested class."""
        decisions, classes = list(chosen), []
        for decision in decisions:
            name = decision.suggestion.suggested or decision.suggestion.label
            if decision.suggestion.kind == "missing-box":
                classes.append(self._class_of_label[self._label(name, decision)])
            else:
                classes.append(self._position(name, [each.name for each in self.space.classes], "class", decision))
        return self._boxes(decisions, classes)

    def _boxes(self, decisions: Sequence[Decision], labels: Sequence[int]) -> Detections:
        return Detections(
            np.array([self._in_known_images[decision] for decision in decisions], np.int32),
            np.array(labels, np.int32),
            np.array([decision.suggestion.xywh for decision in decisions], float).reshape(-1, 4),
            np.array([decision.suggestion.score for decision in decisions], float),
        )

    @cached_property
    def _class_of_label(self) -> list[int]:
        return self.space.class_ids(self.split.labels)

    def _label(self, name: str, decision: Decision) -> int:
        return self._position(name, printed_names(self.split.labels), "label", decision)

    def _position(self, name: str, names: list[str], what: str, decision: Decision) -> int:
        alike = [name] if name in names else [known for known in names if plain_name(known) == plain_name(name)]
        if len(alike) != 1:
            raise SourceError(self.file, f"there is no {what} '{name}' here.{suggest(name, names)}", decision.record)
        return names.index(alike[0])

    def _warn_of(self, decisions: Sequence[Decision], what: str) -> None:
        if decisions:
            lines = some([decision.record for decision in decisions])
            log.warning(
                "%s: %s has no such %s, so these are passed over: %s.", self.file, self.split.title, what, lines
            )


def _adds_a_box(suggestion: Suggestion) -> bool:
    return suggestion.kind in ("missing-box", "proposed-box")


def _not_yet_in(targets: Targets, added: Detections) -> Detections:
    """Leave out the accepted boxes that have since been drawn in the source, or that were accepted twice."""
    boxes = targets.annotations.boxes
    drawn, twice = overlaps(added, boxes, SAME_OBJECT_IOU), overlaps(added, added, SAME_OBJECT_IOU)
    is_same = (added.label[drawn.detection] == targets.classes[boxes.label[drawn.box]]) & ~boxes.crowd[drawn.box]
    is_later = (added.label[twice.detection] == added.label[twice.box]) & (twice.detection > twice.box)
    return added.take(np.flatnonzero(~drawn.detections(is_same, len(added)) & ~twice.detections(is_later, len(added))))
