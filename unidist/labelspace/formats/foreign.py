"""Other people's label-space files: UniDet's CSV and JSON, and the Robust Vision Challenge's mapping."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import msgspec

from unidist.data.labels import Label
from unidist.errors import InputError
from unidist.labelspace import space as space_file
from unidist.labelspace.align import numbered_names
from unidist.labelspace.space import LabelSpace, UnifiedClass, label_space_bytes, read_label_space, validated
from unidist.parsing.csv_files import csv_bytes, read_csv
from unidist.parsing.json_files import json_bytes, read_json
from unidist.storage import Location

Format = Literal["unidist", "unidet-csv", "unidet-json", "rvc"]

_RVC_NAMES = {"objects365": "obj365", "mapillary": "mvd"}
_UNIDET_ORDER = ("oid", "objects365", "coco", "mapillary")  # UniDet reads cells by position


class _Category(msgspec.Struct):
    id: int
    name: str


class _UniDetFile(msgspec.Struct):
    label_map: dict[str, list[int]] | None = None  # from the rank of a category's id to its class
    categories: list[_Category] = []
    raw_data: list[list[str]] = []


def read_any_label_space(source: Location) -> LabelSpace:
    """Tell the format from the file. A folder stands for the run whose output it is."""
    if source.is_folder():
        return read_label_space(source / space_file.FILE)
    if source.suffix != ".json" and not source.read(64).lstrip().startswith(b"{"):
        return _from_rows([row for _, row in read_csv(source, ["key"])], source)
    file = read_json(source, _UniDetFile, "a label space")
    return read_label_space(source) if file.label_map is None else _from_unidet_json(file, file.label_map, source)


def _from_rows(rows: Sequence[dict[str, str]], source: Location) -> LabelSpace:
    """Columns are `key`, `<set>_name` or `<set>_boxable_name`, and those with Open Images' Freebase ids."""
    classes = []
    for row in rows:
        cells: dict[str, dict[str, str]] = {}
        for column, cell in row.items():
            found = re.fullmatch(r"(.+?)(_boxable)?_(name|freebase|id|leaf)", column)
            if found and cell:
                if found[2] and ";" in cell:
                    raise InputError(f"{source}, class '{row['key']}': has two labels of one data set. Split it.")
                if found[3] == "id" and found[1] != "oid":
                    raise InputError(
                        f"{source}, column {column}: this format has no ids. Give `{found[1]}_name` alone."
                    )
                dataset = next((ours for ours, own in _RVC_NAMES.items() if found[2] and own == found[1]), found[1])
                cells.setdefault(dataset, {})["name" if found[3] == "name" else "freebase"] = cell
        members = tuple(
            Label(
                dataset, own.get("freebase") or own["name"], own.get("name") or own["freebase"], own.get("freebase", "")
            )
            for dataset, own in cells.items()
        )
        classes.append(UnifiedClass(row["key"] or next((member.name for member in members), ""), members))
    if not any(own.members for own in classes):
        raise InputError(f"{source}: found no labels. Columns should be called `key` and `<data set>_name`.")
    return validated(LabelSpace(tuple(classes), has_ids=False), source)


def _from_unidet_json(file: _UniDetFile, label_map: dict[str, list[int]], source: Location) -> LabelSpace:
    """The file knows a label by its rank among the ids, which we write as `#rank`, and by its name in `raw_data`."""
    names = {category.id: category.name for category in file.categories}
    header, *rows = file.raw_data or [[]]
    cells = [{column.lower(): cell.strip() for column, cell in zip(header, row, strict=False)} for row in rows]
    named = _from_rows([{"key": ""} | row for row in cells], source).classes if cells else ()
    known = {(index, label.dataset): label for index, own in enumerate(named) for label in own.members}
    members: list[list[Label]] = [[] for _ in names]
    for dataset, classes in label_map.items():
        for rank, index in enumerate(classes):
            if not 0 <= index < len(members):
                raise InputError(f"{source}, label_map.{dataset}[{rank}]: there is no class {index} in `categories`.")
            label = known.get((index, dataset.lower()), Label(dataset, ""))
            members[index].append(replace(label, dataset=dataset, id=f"#{rank}"))
    unified = (UnifiedClass(names.get(index, str(index)), tuple(own)) for index, own in enumerate(members))
    return validated(LabelSpace(tuple(unified)), source)


def any_label_space_bytes(space: LabelSpace, form: Format) -> bytes:
    if form in {"unidist", "unidet-json"} and not space.has_ids:
        raise InputError(
            f"--format {form}: needs the labels' ids, which a CSV file lacks. Give a --config with all its data sets."
        )
    if form == "unidist":
        return label_space_bytes(space)
    header, *rows = _rows(space, rvc=form == "rvc")
    if form != "unidet-json":
        return csv_bytes(header, rows)
    label_map = {dataset: space.class_ids(space.labels_of(dataset)) for dataset in space.datasets}
    count = len(space.classes)
    return json_bytes(
        {
            "categories": [_Category(index, own.name) for index, own in enumerate(space.classes)],
            "label_map_dict": {dataset: dict(enumerate(classes)) for dataset, classes in label_map.items()},
            "label_map": label_map,
            "raw_data": [header, *rows],
            "dataset_inds": {dataset: sorted(classes) for dataset, classes in label_map.items()},
            "dataset_mask": {dataset: [int(k in own) for k in range(count)] for dataset, own in label_map.items()},
        }
    )


def _rows(space: LabelSpace, *, rvc: bool) -> list[list[str]]:
    """The header and one row for each class."""
    columns = {"key": {index: own.name for index, own in enumerate(space.classes)}}
    for dataset in sorted(space.datasets, key=lambda name: (*_UNIDET_ORDER, name).index(name)):
        labels = space.labels_of(dataset)
        classes = space.class_ids(labels)
        names = numbered_names(labels) if space.has_ids else [label.name for label in labels]
        if rvc and dataset == "oid":
            if not all(label.freebase for label in labels):
                raise InputError("The RVC mapping knows Open Images by Freebase id, which these labels lack.")
            columns["oid_boxable_leaf"] = {index: label.freebase for index, label in zip(classes, labels, strict=True)}
            continue
        if dataset == "oid":
            columns["oid_freebase"] = {index: label.freebase for index, label in zip(classes, labels, strict=True)}
        if rvc and any(";" in name for name in names):
            raise InputError(
                f"--format rvc: a name in {dataset} holds ';', which separates labels there. Use another format."
            )
        title = f"{_RVC_NAMES.get(dataset, dataset)}_boxable_name" if rvc else f"{dataset}_name"
        columns[title] = dict(zip(classes, names, strict=True))
    return [
        list(columns),
        *([cells.get(index, "") for cells in columns.values()] for index in range(len(space.classes))),
    ]
