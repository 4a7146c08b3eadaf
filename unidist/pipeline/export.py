"""Handing a label space, or the data sets relabelled into it, to other tools."""

from typing import Literal

import numpy as np
import yaml

from unidist.config import Config
from unidist.data.formats.coco import write_coco
from unidist.data.formats.yolo import write_yolo
from unidist.errors import InputError
from unidist.labelspace import space as space_file
from unidist.labelspace.align import bind
from unidist.labelspace.formats.foreign import Format, any_label_space_bytes, read_any_label_space
from unidist.labelspace.space import label_space_bytes
from unidist.parsing.json_files import json_bytes
from unidist.pipeline.run import reading
from unidist.storage import Location

FORMAT = 1


def convert_label_space(source: Location, target: Location, form: Format, config: Config | None) -> None:
    """With a config, labels get the ids and names that they have in its data sets."""
    if target.resolved() in (source.resolved(), (source / space_file.FILE).resolved()):
        raise InputError(f"{target}: this is the file to be converted. Name another.")
    space = read_any_label_space(source)
    if config is not None:
        with reading(config, pictures=False) as run:
            space = bind(space, run.labels, source)
    target.write(any_label_space_bytes(space, form))


def export_datasets(config: Config, folder: Location, form: Literal["coco", "yolo"]) -> None:
    if folder.files():
        raise InputError(f"{folder}: this folder is not empty, and an export would overwrite files. Name a new one.")
    source = config.label_space or config.output / space_file.FILE
    if config.label_space is None and not source.is_file():
        raise InputError(f"{source}: there is no label space yet. Run `unidist unify`, or set `label_space`.")
    with reading(config) as run:
        space = bind(read_any_label_space(source), run.labels, source)
        if form == "yolo":
            run.require_images()
    names, first_id = [own.name for own in space.classes], int(form == "coco")

    records = {}
    for dataset in run.datasets:
        classes, splits = np.array(space.class_ids(dataset.labels)), {}
        for split, annotations in dataset.splits.items():
            if form == "coco":
                where = {"annotations": f"{dataset.name}/{split}.json", "images": str(annotations.image_folder or "")}
                write_coco(annotations, classes, names, folder / where["annotations"])
            else:
                where = {"annotations": f"labels/{split}/{dataset.name}", "images": f"images/{split}/{dataset.name}"}
                write_yolo(annotations, classes, folder / where["images"], folder / where["annotations"])
            splits[split] = where
        unlabelled = [{"id": k + first_id, "name": name} for k, name in enumerate(names) if k not in classes]
        records[dataset.name] = {"splits": splits, "unlabelled": unlabelled}

    if form == "yolo":
        folders = {split: f"images/{split}" for split in ("train", "val", "test") if run.splits(split)}
        content = folders | {"names": dict(enumerate(names))}
        (folder / "data.yaml").write(yaml.safe_dump(content, sort_keys=False, allow_unicode=True).encode())
    (folder / space_file.FILE).write(label_space_bytes(space))
    (folder / "export.json").write(json_bytes({"format": FORMAT, "layout": form, "datasets": records}))
