"""Completing the training splits: a model's detections, on actors, turned into targets."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unidist.completion.calibration import Calibration
from unidist.completion.partial import partly_labelled
from unidist.completion.proposals import bands_in, complete, open_classes, without
from unidist.completion.suggestions import Suggestion, proposals_in
from unidist.completion.vocabulary import Vocabulary
from unidist.config import Config
from unidist.console import log
from unidist.data.labels import Label, printed_names
from unidist.data.table import Annotations, Detections, renumbered
from unidist.data.targets import Targets
from unidist.errors import SourceError, some
from unidist.labelspace.space import LabelSpace
from unidist.models import MODEL
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.decisions import decided_splits
from unidist.pipeline.stages.evaluation import scored_detections, with_class_hierarchy
from unidist.pipeline.stages.models import ModelStage
from unidist.pipeline.stages.predictions import all_detections, read_detections
from unidist.pipeline.stages.pretrained import pretrained_model
from unidist.pipeline.stages.published import published_models
from unidist.pipeline.workspace import Workspace
from unidist.scoring.thresholds import Judged, judge

_IMAGES_TO_FIND_GAPS_IN = 2000


@dataclass(frozen=True)
class Completion:
    targets: dict[str, Targets]  # each data set's training split
    vocabulary: Vocabulary
    calibration: Calibration
    uncalibrated: list[str]  # of the classes that some data set lacks
    notes: list[str]  # whole sentences

    def suggestions(self) -> Iterator[Suggestion]:
        for targets in self.targets.values():
            yield from map(self.vocabulary.pinned, proposals_in(targets, self.vocabulary.space))


def published_model(workspace: Workspace, data: CheckedData, space: LabelSpace) -> ModelStage:
    """Return the model in the output's model/, whatever settings trained it. It must group the labels as `space`."""
    *_, model = published_models(workspace, data, "Proposed boxes need one: run `unidist run` with this config first.")
    if _grouping(model.space, data.labels) != _grouping(space, data.labels):
        cause = "this model has other classes than the label space. Run `unidist run` again."
        raise SourceError(workspace.output / MODEL, cause)
    return model


def complete_data(
    workspace: Workspace, config: Config, data: CheckedData, space: LabelSpace, model: ModelStage
) -> Completion:
    """Propose boxes in every training split. `model` must group the data's labels as `space` does."""
    decided = {
        name: of_split for (name, split), of_split in decided_splits(config, data, space).items() if split == "train"
    }
    drawn = {name: of_split.targets for name, of_split in decided.items()}
    partial = find_partial_labels(workspace, config, data, model)
    calibration = Calibration.fit(_judged_on_val(workspace, data, space, model, partial), config.complete.precision)
    wanted = sorted({class_id for targets in drawn.values() for class_id in open_classes(targets, space)})

    class_of_row = np.full(len(model.space.classes), -1)
    class_of_row[model.space.class_ids(data.labels)] = space.class_ids(data.labels)
    completed = dict(drawn)
    for name, targets in drawn.items():
        if calibration.shifts.keys() & open_classes(targets, space):
            split = decided[name].split
            found = renumbered(all_detections(workspace, data, model, split), "label", class_of_row)
            # The user's decisions move no threshold, or reviewing the least sure boxes would let new ones in.
            bands = bands_in(Targets.of(split, space.class_ids(split.labels)), found, calibration, space)
            completed[name] = complete(targets, without(found, decided[name].rejected()), bands, space)

    uncalibrated = [space.classes[class_id].name for class_id in wanted if class_id not in calibration.shifts]
    notes = list(partial.values())
    if uncalibrated:
        notes.append(
            f"No boxes are proposed for {len(uncalibrated)} of {len(wanted)} classes, which have too few validation "
            f"boxes, or do not reach a precision of {config.complete.precision:g} on them: {some(uncalibrated, 10)}."
        )
    return Completion(completed, Vocabulary(space, data.datasets), calibration, uncalibrated, notes)


def find_partial_labels(
    workspace: Workspace, config: Config, data: CheckedData, model: ModelStage | None = None
) -> dict[Label, str]:
    """Return a sentence on each label that seems to be drawn only in part, by `model` or by `train.model`."""
    detectors = [
        *([pretrained_model(workspace, config.train)] if config.train.model else ()),
        *([model] if model else ()),
    ]
    found: dict[Label, str] = {}
    for name, whole in data.splits("train").items():
        split = whole.sample(_IMAGES_TO_FIND_GAPS_IN)
        for detector in detectors:
            for label, drawn, unlabelled in partly_labelled(split, all_detections(workspace, data, detector, split)):
                printed = printed_names(split.labels)[label]
                found.setdefault(
                    split.labels[label],
                    f"{name}:{printed} seems to be labelled only in part: {drawn} of {len(split.images)} training "
                    f"images have a box of it, and a detector is sure of it in {unlabelled} others. If so, add "
                    f"`partial: [{printed}]` to datasets.{name}, or those are learnt as background.",
                )
    return found


def warn_of(notes: Sequence[str]) -> None:
    for note in notes:
        log.warning("%s", note)


def validation_detections(workspace: Workspace, data: CheckedData, model: ModelStage, val: Annotations) -> Detections:
    """Return the detections that a model is scored on, with the split's labels."""
    return read_detections(scored_detections(workspace, data, model, val, model.space.class_ids(val.labels)))


def _grouping(space: LabelSpace, labels: Sequence[Label]) -> list[int]:
    """Return for each label the first one of its class, which does not depend on the order of the classes."""
    first: dict[int, int] = {}
    return [first.setdefault(class_id, position) for position, class_id in enumerate(space.class_ids(labels))]


def _judged_on_val(
    workspace: Workspace, data: CheckedData, space: LabelSpace, model: ModelStage, partial: Mapping[Label, str]
) -> dict[int, list[Judged]]:
    """Return each class's hits and misses. A partly labelled class would count true objects as misses."""
    judged = defaultdict(list)
    for val in data.splits("val").values():
        parts = judge(with_class_hierarchy(val, space), validation_detections(workspace, data, model, val))
        for position, (label, class_id) in enumerate(zip(val.labels, space.class_ids(val.labels), strict=True)):
            if position not in val.partial and label not in partial:
                judged[class_id].append(parts[position])
    return judged
