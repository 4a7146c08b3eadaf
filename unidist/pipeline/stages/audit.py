"""Looking for wrong labels, missing boxes and bad boxes, and for classes that data sets draw differently."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from unidist.completion.box_issues import box_issues
from unidist.completion.calibration import confidence
from unidist.completion.styles import CROPS_PER_LABEL, PARTS, style_notes
from unidist.completion.suggestions import Suggestion
from unidist.completion.wrong_labels import detector_scores, held_out_probabilities, wrong_labels
from unidist.config import Config
from unidist.data.dataset import Dataset
from unidist.data.images.crops import all_crops, sample_crops
from unidist.data.labels import Label
from unidist.data.table import Annotations, Detections, Floats, Indices
from unidist.errors import ModelUnavailableError
from unidist.labelspace.space import LabelSpace
from unidist.labelspace.witnesses.appearance import CropEmbeddings
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.completion import Completion, complete_data, find_partial_labels
from unidist.pipeline.stages.embeddings import crop_embeddings, crop_vectors
from unidist.pipeline.stages.inheritance import matching_rows
from unidist.pipeline.stages.models import ModelStage
from unidist.pipeline.stages.predictions import all_detections
from unidist.pipeline.stages.pretrained import pretrained_model
from unidist.pipeline.workspace import Workspace
from unidist.scoring.thresholds import Judged, judge

_GOOD_ENOUGH = 0.8  # of the trained model's hits, for the pretrained one to be asked in its place


@dataclass(frozen=True)
class Audit:
    issues: list[Suggestion]  # the likeliest first
    completion: Completion | None  # None without a trained model
    notes: list[str]  # whole sentences


@dataclass(frozen=True)
class _Opinion:
    """A detector, and its class for each label of one data set; -1 where it has none."""

    model: ModelStage
    rows: Indices

    def on(self, workspace: Workspace, data: CheckedData, split: Annotations) -> Detections:
        """Return its detections with the split's labels. One class may stand for several."""
        found = all_detections(workspace, data, self.model, split)
        rows, label = np.nonzero(found.label[:, None] == self.rows)
        return replace(found.take(rows), label=label.astype(np.int32))


def audit_data(
    workspace: Workspace, config: Config, data: CheckedData, space: LabelSpace, model: ModelStage | None
) -> Audit:
    """Audit every split. `model` is the output's trained one, if it has any."""
    teacher = pretrained_model(workspace, config.train) if config.train.model else None
    partial = find_partial_labels(workspace, config, data, model)
    completion = complete_data(workspace, config, data, space, model) if model else None
    notes = list(completion.notes if completion else partial.values())
    if model is None:
        lacking = (
            "missing and bad boxes of classes that train.model does not know" if teacher else "missing or bad boxes"
        )
        notes.append(
            f"There is no trained model, so no boxes are proposed, and no {lacking} are found. Run `unidist run`."
        )

    issues: list[Suggestion] = []
    row_of = matching_rows(workspace, data, teacher) if teacher else {}
    datasets = [dataset for dataset in data.datasets if dataset.splits]
    for dataset in datasets:
        opinions = [_Opinion(teacher, np.array([row_of.get(label, -1) for label in dataset.labels]))] if teacher else []
        opinions += [_Opinion(model, np.array(model.space.class_ids(dataset.labels)))] if model else []
        issues += _box_issues(workspace, data, dataset, opinions, partial)
    try:
        for dataset in datasets:
            for split, rows, probabilities in label_probabilities(workspace, config, data, dataset, teacher):
                issues += wrong_labels(split, rows, probabilities)
        notes += _style_notes(workspace, config, datasets, space)
    except ModelUnavailableError as error:
        if not (model or teacher):
            raise
        notes.append(f"{error} So wrong labels are not looked for. unify.image_model may name a folder.")
    return Audit(sorted(issues, key=lambda issue: -issue.score), completion, notes)


def label_probabilities(
    workspace: Workspace, config: Config, data: CheckedData, dataset: Dataset, teacher: ModelStage | None
) -> Iterator[tuple[Annotations, Indices, Floats]]:
    """Yield each split, the rows of its boxes that could be looked at, and their `held_out_probabilities`.

    A box is described by its crop's embedding, and by what the pretrained detector sees there. Neither has learnt it.
    The classifier is fitted on the first split alone, so that a fault in a scored split raises no flag in another.
    """
    splits, seen, features, images = _in_order(dataset), [], [], []
    first_images = np.cumsum([0, *(len(split.images) for split in splits)])
    for first_image, split in zip(first_images, splits, strict=False):
        rows, crops = all_crops(split)
        vectors = crop_vectors(workspace, crops, config.unify.image_model, dataset.name, f"the boxes of {split.title}")
        rows, vectors = rows[vectors.any(axis=1)], vectors[vectors.any(axis=1)]
        if teacher:
            found = all_detections(workspace, data, teacher, split)
            vectors = np.hstack([vectors, detector_scores(split, found, len(teacher.space.classes))[rows]])
        seen.append(rows)
        features += [vectors] if len(rows) else []
        images.append(split.boxes.image[rows] + first_image)
    if features:
        label = np.concatenate([split.boxes.label[rows] for split, rows in zip(splits, seen, strict=True)])
        image, learnt = np.concatenate(images), len(features[0])
        found_labels = held_out_probabilities(np.vstack(features), label, image, len(dataset.labels), learnt)
        yield from zip(splits, seen, np.split(found_labels, np.cumsum([len(rows) for rows in seen])[:-1]), strict=True)


def _in_order(dataset: Dataset) -> list[Annotations]:
    return [dataset.splits[name] for name in ("train", "val", "test") if name in dataset.splits]


def _box_issues(
    workspace: Workspace, data: CheckedData, dataset: Dataset, opinions: Sequence[_Opinion], partial: Collection[Label]
) -> Iterator[Suggestion]:
    """Each label is judged by the first detector that is good at it: the pretrained one has memorised no box."""
    if not opinions:
        return
    measured = dataset.splits.get("val") or _in_order(dataset)[0]
    judged = [judge(measured, opinion.on(workspace, data, measured)) for opinion in opinions]
    skill = np.array([[_hits_among_the_best(part) for part in parts] for parts in judged])
    chosen = (skill >= _GOOD_ENOUGH * skill.max(axis=0)).argmax(axis=0)
    for split in dataset.splits.values():
        parts = []
        for number in np.unique(chosen):
            found = opinions[number].on(workspace, data, split)
            for label in np.flatnonzero(chosen == number):
                of_label = found.take(np.flatnonzero(found.label == label))
                trust = confidence(judged[number][label], of_label.score) * (dataset.labels[label] not in partial)
                parts.append(replace(of_label, score=trust))
        yield from box_issues(split, Detections.concatenate(parts)) if parts else ()


def _hits_among_the_best(judged: Judged) -> int:
    return int(judged.is_hit[: judged.positives].sum())


def _style_notes(workspace: Workspace, config: Config, datasets: Sequence[Dataset], space: LabelSpace) -> list[str]:
    merged = {member for unified in space.classes if len(unified.members) > 1 for member in unified.members}
    labels: list[Label] = []
    by_part: dict[str, list[CropEmbeddings]] = {name: [] for name in PARTS}
    for dataset in datasets:
        crops = sample_crops(_in_order(dataset)[:1], CROPS_PER_LABEL)
        crops = [crop for crop in crops if dataset.labels[crop.label] in merged]
        for name, part in PARTS.items() if crops else ():
            cut = [crop.part(part) for crop in crops]
            vectors = crop_vectors(workspace, cut, config.unify.image_model, dataset.name, f"{name} in {dataset.name}")
            embeddings = crop_embeddings(cut, vectors)
            by_part[name].append(replace(embeddings, label=embeddings.label + len(labels)))
        labels += dataset.labels
    if not all(by_part.values()):
        return []
    return list(
        style_notes({name: CropEmbeddings.concatenate(parts) for name, parts in by_part.items()}, labels, space)
    )
