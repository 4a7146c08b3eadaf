"""Looking for wrong labels, missing boxes and bad boxes, and for classes that data sets draw differently."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from unidist.completion.box_issues import box_issues, extra_boxes
from unidist.completion.calibration import confidence
from unidist.completion.fusion import fuse
from unidist.completion.matching import MatchedSource
from unidist.completion.styles import CROPS_PER_LABEL, PARTS, style_notes
from unidist.completion.suggestions import Suggestion
from unidist.completion.validation import Validation, as_labels
from unidist.completion.wrong_labels import Features, detector_scores, held_out_probabilities, wrong_labels
from unidist.console import track
from unidist.data.dataset import CheckedDataset
from unidist.data.images.crops import BoxCrop, all_crops, sample_crops
from unidist.data.labels import Label
from unidist.data.table import Annotations, Detections, Floats, Indices
from unidist.labelspace.space import LabelSpace
from unidist.labelspace.witnesses.appearance import CropEmbeddings, crop_embeddings
from unidist.scoring.thresholds import Judged, judge
from unidist.sources import DetectionSource

# Gives (crops, dimensions): unit vectors, or zeros for a crop that cannot be cut out. The texts name the crops' data
# set, and the crops themselves for a progress bar.
Embed = Callable[[Sequence[BoxCrop], str, str], Features]

_GOOD_ENOUGH = 0.8  # of the hits of all detectors together, for those that have not learnt the boxes to be asked alone
_LEARNT_FROM = 0.05  # how much higher a detector's scores are on the training boxes, beyond chance


def audit_datasets(
    datasets: Sequence[CheckedDataset],
    space: LabelSpace,
    embed: Embed | None,
    sources: Sequence[MatchedSource] = (),
    partial: Collection[Label] = (),
) -> tuple[list[Suggestion], list[str]]:
    """Return the likely faults of every split, the likeliest first, and sentences on the data sets as a whole.

    Args:
        embed: without it, wrong labels are told by the detectors alone, and styles are not compared.
        sources: detectors, from `match_source`. Those that have not learnt the boxes also help to find wrong labels.
        partial: the labels that are drawn in only some images, so that no box of theirs is called missing.
    """
    datasets = [dataset for dataset in datasets if dataset.splits]
    validation = Validation.of(datasets, space, partial)
    fused = cache(lambda *panel: fuse(panel, validation))
    issues: list[Suggestion] = []
    with track("Auditing the data sets", len(datasets)) as tracker:
        for dataset in datasets:
            teachers = [source for source in sources if not has_learnt(source, dataset)]
            for kind, split in dataset.splits.items():
                panels = [teachers, sources] if kind == "train" else [sources]
                searched = (tuple(each for each in panel if each.searched(split).any()) for panel in panels)
                opinions = [fused(*panel) for panel in dict.fromkeys(searched) if panel]
                issues += [*extra_boxes(split), *_box_issues(dataset, split, opinions, partial)]
            for split, rows, probabilities in label_probabilities(dataset, embed, teachers):
                issues += wrong_labels(split, rows, probabilities)
            tracker.advance()
    return sorted(issues, key=lambda issue: -issue.score), _style_notes(datasets, space, embed) if embed else []


def has_learnt(source: MatchedSource, dataset: CheckedDataset) -> bool:
    """Tell whether a detector was trained on a data set, and may so repeat its faults. It is then surer in `train`."""
    splits = [dataset.splits[kind] for kind in ("train", "val") if kind in dataset.splits]
    if source.has_learnt or len(splits) < 2 or not all(len(own.boxes) and source.searched(own).all() for own in splits):
        return source.has_learnt
    train, val = (_scores_of_given_labels(source, split) for split in splits)
    return bool(train.mean() - val.mean() > _LEARNT_FROM + 2 * np.sqrt(train.var() / len(train) + val.var() / len(val)))


def _scores_of_given_labels(source: MatchedSource, split: Annotations) -> Features:
    scores = detector_scores(split, as_labels(source.detect(split), split, source.space), len(split.labels))
    return scores[np.arange(len(scores)), split.boxes.label]


def label_probabilities(
    dataset: CheckedDataset, embed: Embed | None, teachers: Sequence[MatchedSource] = ()
) -> Iterator[tuple[Annotations, Indices, Floats]]:
    """Yield each split, the rows of its boxes that could be looked at, and their `held_out_probabilities`.

    A box is described by its looks, and by what the `teachers` see there. None of these has learnt it. The classifier
    is fitted on the first split alone, so that a fault in a scored split raises no flag in another.
    """
    splits, seen, features, images = _in_order(dataset), [], [], []
    detectors = [each.source for each in teachers if all(each.searched(split).all() for split in splits)]
    if embed is None and not detectors:
        return
    first_images = np.cumsum([0, *(len(split.images) for split in splits)])
    for first_image, split in zip(first_images, splits, strict=False):
        rows, vectors = _looks(split, dataset.name, embed)
        scores = (detector_scores(split, each.detect(split), len(each.space.classes))[rows] for each in detectors)
        seen.append(rows)
        features += [np.hstack([vectors, *scores])] if len(rows) else []
        images.append(split.boxes.image[rows] + first_image)
    if features:
        label = np.concatenate([split.boxes.label[rows] for split, rows in zip(splits, seen, strict=True)])
        image, learnt = np.concatenate(images), len(features[0])
        found_labels = held_out_probabilities(np.vstack(features), label, image, len(dataset.labels), learnt)
        yield from zip(splits, seen, np.split(found_labels, np.cumsum([len(rows) for rows in seen])[:-1]), strict=True)


def _looks(split: Annotations, dataset: str, embed: Embed | None) -> tuple[Indices, Features]:
    """Return the rows of the boxes that can be seen, and their vectors."""
    if embed is None:
        rows: Indices = np.flatnonzero(~split.boxes.crowd)
        return rows, np.zeros((len(rows), 0), np.float32)
    rows, crops = all_crops(split)
    vectors = embed(crops, dataset, f"the boxes of {split.title}")
    return rows[vectors.any(axis=1)], vectors[vectors.any(axis=1)]


def _in_order(dataset: CheckedDataset) -> list[Annotations]:
    return [dataset.splits[name] for name in ("train", "val", "test") if name in dataset.splits]


def _box_issues(
    dataset: CheckedDataset, split: Annotations, opinions: Sequence[DetectionSource], partial: Collection[Label]
) -> Iterator[Suggestion]:
    """Each label is judged by the first of the `opinions` that is good at it."""
    if not opinions:
        return
    val = dataset.splits.get("val")
    measured = val if val and all(each.searched(val).any() for each in opinions) else split
    judged = [judge(measured, as_labels(each.detect(measured), measured, each.space)) for each in opinions]
    skill = np.array([[_hits_among_the_best(part) for part in parts] for parts in judged])
    chosen = (skill >= _GOOD_ENOUGH * skill.max(axis=0)).argmax(axis=0)
    parts = []
    for number in np.unique(chosen):
        found = as_labels(opinions[number].detect(split), split, opinions[number].space)
        for label in np.flatnonzero(chosen == number):
            of_label = found.take(np.flatnonzero(found.label == label))
            trust = confidence(judged[number][label], of_label.score) * (dataset.labels[label] not in partial)
            parts.append(replace(of_label, score=trust))
    yield from box_issues(split, Detections.concatenate(parts)) if parts else ()


def _hits_among_the_best(judged: Judged) -> int:
    return int(judged.is_hit[: judged.positives].sum())


def _style_notes(datasets: Sequence[CheckedDataset], space: LabelSpace, embed: Embed) -> list[str]:
    merged = {member for unified in space.classes if len(unified.members) > 1 for member in unified.members}
    labels: list[Label] = []
    by_part: dict[str, list[CropEmbeddings]] = {name: [] for name in PARTS}
    for dataset in datasets:
        crops = sample_crops(_in_order(dataset)[:1], CROPS_PER_LABEL)
        crops = [crop for crop in crops if dataset.labels[crop.label] in merged]
        for name, part in PARTS.items() if crops else ():
            cut = [crop.part(part) for crop in crops]
            embeddings = crop_embeddings(cut, embed(cut, dataset.name, f"{name} in {dataset.name}"))
            by_part[name].append(replace(embeddings, label=embeddings.label + len(labels)))
        labels += dataset.labels
    if not all(by_part.values()):
        return []
    return list(
        style_notes({name: CropEmbeddings.concatenate(parts) for name, parts in by_part.items()}, labels, space)
    )
