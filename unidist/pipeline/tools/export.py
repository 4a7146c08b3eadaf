"""Handing a label space, or the data sets relabelled into it, to other tools."""

from typing import Literal

import numpy as np
import yaml

from unidist.config import Config
from unidist.console import log
from unidist.data.dataset import Dataset
from unidist.data.formats.coco import write_coco
from unidist.data.formats.yolo import write_yolo
from unidist.errors import InputError, SourceError
from unidist.labelspace.align import bind
from unidist.labelspace.formats.foreign import Format, any_label_space_bytes, read_any_label_space
from unidist.labelspace.solve.rules import RuleSources, resolve_rules
from unidist.labelspace.space import LabelSpace, label_space_bytes
from unidist.parsing.json_files import json_bytes
from unidist.pipeline.plan import Plan, earlier_config, plan_run
from unidist.pipeline.publish import publish_file
from unidist.pipeline.queries import review_of
from unidist.pipeline.results import EXPANSION, LABEL_SPACE
from unidist.pipeline.stages.check import load_data
from unidist.pipeline.stages.label_space import with_given_parents
from unidist.pipeline.staleness import space_digest, warn_if_stale
from unidist.pipeline.workspace import reading
from unidist.storage import Location

FORMAT = 1
Layout = Literal["coco", "yolo"]

_WITHOUT_SAY_IN_CLASSES = {"actors", "bootstrap"}  # of the `unify` settings


def convert_label_space(
    source: Location, target: Location, form: Format, config: Config | None, *, overwrite: bool = False
) -> None:
    """Write a label space in another format. With a config, labels get the ids and names of its data sets."""
    if target.resolved() in (source.resolved(), (source / LABEL_SPACE).resolved()):
        raise SourceError(target, "this is the file to be converted. Name another.")
    space = read_any_label_space(source, list(config.datasets) if config else ())
    if config is not None:
        with reading(config) as workspace:
            space = bind(space, load_data(workspace, config, images=False).labels, source)
    publish_file(target, any_label_space_bytes(space, form), overwrite=overwrite)


def export_datasets(config: Config, folder: Location, layout: Layout) -> None:
    """Write the data sets with the unified labels into a new folder."""
    if folder.files():
        raise SourceError(folder, "this folder is not empty, and an export would overwrite files. Name a new one.")
    source = config.label_space or config.output / LABEL_SPACE
    if config.label_space is None and not source.is_file():
        raise SourceError(source, "there is no label space yet. Run `unidist unify`, or set `label_space`.")
    with reading(config) as workspace:
        data = load_data(workspace, config)
    if layout == "yolo":
        data.require_images()
    space = bind(read_any_label_space(source, [dataset.name for dataset in data.datasets]), data.labels, source)
    plan = plan_run(config)
    space = with_given_parents(_up_to_date(space, plan) if plan.learns else space, plan, data)

    records = {
        dataset.name: _export_dataset(dataset, space, folder, layout) for dataset in data.datasets if dataset.splits
    }
    if layout == "yolo":
        folders = {split: f"images/{split}" for split in ("train", "val", "test") if data.splits(split)}
        content = folders | {"names": {index: unified.name for index, unified in enumerate(space.classes)}}
        (folder / "data.yaml").write(yaml.safe_dump(content, sort_keys=False, allow_unicode=True).encode())
    (folder / LABEL_SPACE).write(label_space_bytes(space))
    (folder / "export.json").write(json_bytes({"format": FORMAT, "layout": layout, "datasets": records}))


def _up_to_date(published: LabelSpace, plan: Plan) -> LabelSpace:
    """Return the output's label space, unless the config asks for another. That one is learned, and not published."""
    config = plan.config
    file = config.output / LABEL_SPACE
    is_expansion = (config.output / EXPANSION).is_file()  # It cannot be learned again from this config alone.
    changed = {} if is_expansion else _changed_settings(config)
    stated = [key for key, is_stated in changed.items() if is_stated]
    may_have_lost_a_rule = config.unify.rules is not None and not is_expansion  # No record has the file's content.
    if not stated and not may_have_lost_a_rule and _keeps_rules(published, plan.read_rules()):
        if changed:
            log.warning("%s is exported as it was learned: with %s, which this config lacks.", file, ", ".join(changed))
        warn_if_stale(config.output)
        return published

    stale = f"{file} is stale: it does not follow this config's {', '.join(stated) or 'rules'}."
    if is_expansion:
        log.warning("%s It is exported all the same; `unidist expand` brings it up to date.", stale)
        return published
    try:
        space = review_of(plan)[0].space
    except InputError as error:
        log.warning("%s It is exported all the same, since it cannot be learned again: %s", stale, error)
        return published
    if space_digest(space) != space_digest(published) or space.ancestors() != published.ancestors():
        log.warning("%s The export has the %d classes that do. Run `unidist unify`.", stale, len(space.classes))
    return space


def _keeps_rules(space: LabelSpace, sources: RuleSources) -> bool:
    rules, class_of, above = resolve_rules(sources, space.labels), space.class_ids(space.labels), space.ancestors()
    return (
        all(class_of[label] == class_of[group[0]] for group in rules.forced for label in group)
        and all(class_of[first] != class_of[second] for first, second in rules.forbidden)
        and all(space.classes[class_of[label]].name == name for label, name in rules.names.items())
        and all(class_of[parent] in above[class_of[child]] for child, parent in rules.parents)
        and all(class_of[parent] not in above[class_of[child]] for child, parent in rules.forbidden_parents)
    )


def _changed_settings(config: Config) -> dict[str, bool]:
    """Return the settings that differ from those behind the output's label space, and whether each is stated."""
    earlier = earlier_config(config.output)
    if earlier is None:
        return {}
    now = config.unify.model_dump(by_alias=True, exclude=_WITHOUT_SAY_IN_CLASSES)
    stated = config.unify.model_dump(by_alias=True, exclude_unset=True)
    before = earlier.unify.model_dump(by_alias=True)
    return {f"unify.{key}": key in stated for key, value in now.items() if value != before[key]}


def _export_dataset(dataset: Dataset, space: LabelSpace, folder: Location, layout: Layout) -> dict[str, object]:
    """Write a data set's splits, and return its entry in export.json."""
    names = [unified.name for unified in space.classes]
    parents = [names[unified.parents[0]] if unified.parents else None for unified in space.classes]
    classes = np.array(space.class_ids(dataset.labels))
    splits = {}
    for split, annotations in dataset.splits.items():
        if layout == "coco":
            paths = {"annotations": f"{dataset.name}/{split}.json", "images": str(annotations.image_folder or "")}
            write_coco(annotations, classes, names, folder / paths["annotations"], parents)
        else:
            paths = {"annotations": f"labels/{split}/{dataset.name}", "images": f"images/{split}/{dataset.name}"}
            write_yolo(annotations, classes, folder / paths["images"], folder / paths["annotations"])
        splits[split] = paths
    first_id = 1 if layout == "coco" else 0
    unlabelled = [{"id": first_id + index, "name": name} for index, name in enumerate(names) if index not in classes]
    return {"splits": splits, "unlabelled": unlabelled}
