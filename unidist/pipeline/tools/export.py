"""`unidist export`: the data sets as one, with the unified labels, for other trainers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from unidist.config import Config
from unidist.console import log
from unidist.data.formats.coco import coco_categories, write_coco, write_pooled_coco
from unidist.data.formats.hugging_face import write_image_folder
from unidist.data.formats.yolo import write_data_yaml, write_yolo
from unidist.data.images.placing import folder_name, place_images, with_export_names
from unidist.data.table import Annotations
from unidist.data.targets import Targets
from unidist.errors import SourceError, some
from unidist.labelspace.space import LabelSpace, label_space_bytes
from unidist.parsing.json_files import json_bytes
from unidist.pipeline.finished import FinishedRun
from unidist.pipeline.history import with_earlier_overrides
from unidist.pipeline.jobs import prepare
from unidist.pipeline.plan import plan_run
from unidist.pipeline.results import LABEL_SPACE
from unidist.pipeline.stages.completion import complete_data, published_model, warn_of
from unidist.pipeline.stages.decisions import decided_splits
from unidist.pipeline.workspace import reading
from unidist.report.data_card import ExportSummary, data_card
from unidist.state.new_folder import new_folder, require_room
from unidist.state.stage import fingerprint
from unidist.storage import Location
from unidist.storage.local import LocalLocation

FORMAT = 1
Layout = Literal["coco", "yolo"]

_BySplit = Mapping[tuple[str, str], Targets]  # by data set and split


def export_datasets(
    config: Config, folder: Location, layout: Layout, *, completes: bool = False, copies: bool = False
) -> ExportSummary:
    """Write the export into a new folder. `layout` is the form in which each data set is also given alone."""
    require_room(folder)
    for name, dataset in (config.datasets | config.unseen).items():
        for part in (part for split in dataset.splits.values() for part in split.sources):
            _require_outside(folder, part.annotations, name)
    config = with_earlier_overrides(config)
    if config.label_space is None and not (config.output / LABEL_SPACE).is_file():
        cause = "there is no label space yet. Run `unidist unify`, or set `label_space`."
        raise SourceError(config.output / LABEL_SPACE, cause)
    with reading(config) as workspace:
        workspace, plan, data = prepare(workspace, plan_run(config), images=True)
        if layout == "yolo" or copies or completes:
            data.require_images()
        space = FinishedRun(workspace, plan, data).space_to_export()
        decided = decided_splits(config, data, space)
        for of_split in decided.values():
            _require_exportable(of_split.split, folder)
        completed: dict[str, Targets] = {}
        if completes:
            completion = complete_data(workspace, plan.config, data, space, published_model(workspace, data, space))
            completed = completion.targets
            warn_of(completion.notes)
    splits = {
        (dataset, split): completed[dataset] if completes and split == "train" else of_split.targets
        for (dataset, split), of_split in decided.items()
    }

    # Linking costs nothing. Copying a large data set to or from S3 must be asked for.
    places = [folder, *(targets.annotations.image_folder for targets in splits.values())]
    has_images = layout == "yolo" or copies or all(isinstance(place, LocalLocation) for place in places)
    if not has_images and all(places):
        log.warning("The images cannot be linked, so only COCO files are written. --copy writes the other forms too.")
    summary = ExportSummary(space, splits, has_images, config.complete.precision if completes else None)
    plan_of_files = [layout, has_images, [(place, each.annotations.images_digest()) for place, each in splits.items()]]
    with new_folder(folder, "export", fingerprint(plan_of_files)) as draft:
        _write(summary, draft, layout, copies=copies)
    if summary.accepted:
        log.info("The decisions have added, relabelled or moved %d boxes.", summary.accepted)
    _warn_of_gaps(summary)
    return summary


def _write(summary: ExportSummary, folder: Location, layout: Layout, *, copies: bool) -> None:
    splits, space = summary.splits, summary.space
    renamed = {
        (dataset, split): _as_exported(targets, dataset, folder / "images" / split)
        for (dataset, split), targets in splits.items()
    }
    if summary.has_images:
        for place, targets in splits.items():
            place_images(targets.annotations, renamed[place].annotations, copies=copies)
    _write_as_one(renamed, space, folder, has_images=summary.has_images)
    records = _write_each(renamed if copies else splits, space, folder, layout)
    (folder / "README.md").write(data_card(summary))
    (folder / LABEL_SPACE).write(label_space_bytes(space))
    (folder / "export.json").write(json_bytes({"format": FORMAT, "layout": layout, "datasets": records}))


def _require_exportable(split: Annotations, folder: Location) -> None:
    if not split.in_pixels:
        raise SourceError(split.source, "these boxes are fractions of images that were not found. Set `images`.")
    # A format with a file for each image takes whatever lies in its folders.
    if split.source.is_folder():
        _require_outside(folder, split.image_folder, split.title)
    if unsized := np.count_nonzero(split.images.size[:, 0] == 0):
        log.warning(
            "%s: %d images are exported without a size, since none is known. Set `images`.", split.source, unsized
        )


def _require_outside(folder: Location, taken: Location | None, title: str) -> None:
    if taken and f"{folder.resolved()}/".startswith(f"{taken.resolved()}/"):
        raise SourceError(folder, f"an export here would become part of {title}. Name a folder outside {taken}.")


def _as_exported(targets: Targets, dataset: str, image_folder: Location) -> Targets:
    annotations = with_export_names(targets.annotations, dataset)
    return replace(targets, annotations=replace(annotations, image_folder=image_folder))


def _categories(space: LabelSpace) -> list[dict[str, object]]:
    names = [unified.name for unified in space.classes]
    return coco_categories(names, [names[unified.parents[0]] if unified.parents else None for unified in space.classes])


def _write_as_one(splits: _BySplit, space: LabelSpace, folder: Location, *, has_images: bool) -> None:
    names = [name for name in ("train", "val", "test") if any(split == name for _, split in splits)]
    for name in names:
        parts = {dataset: targets for (dataset, split), targets in splits.items() if split == name}
        write_pooled_coco(parts, _categories(space), folder / f"annotations/instances_{name}.json")
        if has_images:
            write_image_folder(parts, folder / "images" / name)
            for targets in parts.values():
                write_yolo(targets, folder / "labels" / name)
    if has_images:
        write_data_yaml(names, [unified.name for unified in space.classes], folder / "data.yaml")


def _write_each(splits: _BySplit, space: LabelSpace, folder: Location, layout: Layout) -> dict[str, object]:
    """Write what each data set needs to be used alone, and return the entries of export.json."""
    paths: dict[str, dict[str, dict[str, str]]] = {dataset: {} for dataset, _ in splits}
    for (dataset, split), targets in splits.items():
        if layout == "coco":
            images = str(targets.annotations.image_folder or "").removeprefix(f"{folder}/")
            paths[dataset][split] = {"annotations": f"{dataset}/{split}.json", "images": images}
            write_coco(targets, _categories(space), folder / f"{dataset}/{split}.json")
        else:
            below = f"{split}/{folder_name(dataset)}"
            paths[dataset][split] = {"annotations": f"labels/{below}", "images": f"images/{below}"}
    records: dict[str, object] = {}
    for dataset, of_dataset in paths.items():
        unlabelled = [
            {"id": index, "name": unified.name}
            for index, unified in enumerate(space.classes, start=1 if layout == "coco" else 0)
            if all(member.dataset != dataset for member in unified.members)
        ]
        records[dataset] = {"splits": of_dataset, "unlabelled": unlabelled}
    return records


def _warn_of_gaps(summary: ExportSummary) -> None:
    boxes, classes = summary.training_boxes(by_model=False), summary.space.classes
    gaps = {dataset: summary.unjudged(dataset) for dataset, split in summary.splits if split == "train"}
    for dataset, unjudged in gaps.items():
        if unjudged and not summary.precision:
            largest = sorted(unjudged, key=lambda index: -boxes[index])
            log.warning(
                "A trainer will learn as background, in the %d training images of %s, any object of %d classes: %s.",
                *(len(summary.splits[dataset, "train"].annotations.images), dataset, len(unjudged)),
                some([f"{classes[index].name} ({boxes[index]:,} boxes in the export)" for index in largest], 3),
            )
        for parent, count, children in summary.unrefined(dataset) if summary.precision else ():
            log.warning(
                "%d training boxes of %s in %s are not refined, so %s remain gaps there.",
                *(count, classes[parent].name, dataset, some([classes[child].name for child in children])),
            )
    if any(gaps.values()) and not summary.precision:
        log.warning("After `unidist run`, --complete fills these gaps with the model's boxes.")
