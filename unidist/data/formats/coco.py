"""COCO annotation files, and LVIS's, which add what was verified in each image."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unidist.data.checks.problems import Problems
from unidist.data.formats.cache import cached
from unidist.data.formats.common import Reading, SplitSource, images_near
from unidist.data.formats.ids import Id, id_column, id_list, joined, positions_of
from unidist.data.labels import Label, id_order, written_id
from unidist.data.table import ABSENT, PARTIAL, PRESENT, Annotations, Boxes, Floats, Images, Indices, Protocol, Verified
from unidist.errors import InputError
from unidist.parsing.json_pieces import read_json_in_pieces
from unidist.storage import Location

Pieces = dict[str, list[Any]]  # of each column


class _Category(msgspec.Struct):
    id: Id
    name: str | int | None = None
    supercategory: Any = None
    freebase_id: str | None = None
    frequency: Any = None


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None
    width: float | str | None = None
    height: float | str | None = None
    neg_category_ids: list[Id] | None = None
    pos_category_ids: list[Id] | None = None
    not_exhaustive_category_ids: list[Id] | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id | None = None
    category_id: Id | None = None
    bbox: tuple[float | None, ...] | None = None
    id: Id | None = None
    area: float | str | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    segmentation: msgspec.Raw = msgspec.Raw()


class _Piece(msgspec.Struct):
    images: list[_Image] | None = None
    categories: list[_Category] | None = None
    annotations: list[_Annotation] | None = None


_STATES = {"neg_category_ids": ABSENT, "pos_category_ids": PRESENT, "not_exhaustive_category_ids": PARTIAL}


def read_coco(request: SplitSource, problems: Problems) -> Reading:
    source = request.source
    annotations = cached(source, [source.stamp()], request.dataset, lambda own: _parse(request, own), problems)
    pictures = request.split.images or images_near(source, annotations.images)
    return Reading(replace(annotations, image_folder=pictures), lambda box: (source, f"annotations[{box}]"))


def _parse(request: SplitSource, problems: Problems) -> Annotations:
    source, categories, lists = request.source, list[_Category](), set[str]()
    images: Pieces = {}
    boxes: Pieces = {}
    for piece in read_json_in_pieces(source, _Piece, "a COCO annotation file"):
        categories += piece.categories or []
        lists |= {name for name in piece.__struct_fields__ if getattr(piece, name) is not None}
        lists |= {name for name in _STATES if any(getattr(own, name) is not None for own in piece.images or ())}
        _append(images, _image_columns(piece.images or [], sum(map(len, images.get("id", ())))))
        _append(boxes, _box_columns(piece.annotations or []))
    for name in sorted({"images", "categories"} - lists):
        raise InputError(f"{source}: this is not a COCO annotation file: it has no `{name}`.")

    if "annotations" not in lists:
        problems.warn("no-annotations", source, None, "this file has no `annotations`, so there are no boxes.")

    categories.sort(key=lambda category: id_order(written_id(str(category.id))))
    label_ids, image_ids = id_column([own.id for own in categories]), joined(images["id"])
    _refuse_repeated_ids("categories", label_ids, source)
    _refuse_repeated_ids("images", image_ids, source)
    order = pc.sort_indices(image_ids).to_numpy()  # COCO breaks ties between scores by image id.
    table = Images.of(image_ids, joined(images["file"]), np.concatenate(images["size"])).take(order)

    verified = None
    if lists & _STATES.keys():
        row = np.argsort(order).astype(np.int32)[np.concatenate(images["verified_image"])]
        verified = Verified(
            row, positions_of(joined(images["verified_label"]), label_ids), np.concatenate(images["state"])
        )
        verified = verified.take(np.flatnonzero(verified.label >= 0))
    protocol: Protocol = "coco" if verified is None else "openimages" if "pos_category_ids" in lists else "lvis"
    found = _boxes(boxes, table.id, label_ids, source, problems)
    if protocol == "coco" and (overlooked := np.count_nonzero(found.ignore & ~found.crowd)):
        message = f"{overlooked} annotations have `ignore` set. As in pycocotools, they count all the same."
        problems.warn("ignore-flag", source, None, message)
        found = replace(found, ignore=np.zeros(len(found), bool))
    return Annotations(source, _labels(categories, request.dataset), table, found, verified, protocol=protocol)


def _append(pieces: Pieces, columns: dict[str, Any]) -> None:
    for name, column in columns.items():
        pieces.setdefault(name, []).append(column)


def _labels(categories: Sequence[_Category], dataset: str) -> tuple[Label, ...]:
    """Roboflow lists a project's heading as a category, with the supercategory `none`."""
    parents = [str(own.supercategory or "none").strip() for own in categories]
    labels = []
    for own, parent in zip(categories, parents, strict=True):
        name = ("" if own.name is None else str(own.name).strip()) or str(own.id)
        frequency = own.frequency if own.frequency in ("r", "c", "f") else ""
        is_heading = parent.lower() == "none" != name.lower() and name in parents
        labels.append(Label(dataset, str(own.id), name, own.freebase_id or "", frequency, is_heading, own.id))
    return tuple(labels)


def _refuse_repeated_ids(name: str, ids: pa.Array, source: Location) -> None:
    if pc.count_distinct(ids).as_py() < len(ids):
        value, count = Counter(ids.to_pylist()).most_common(1)[0]
        raise InputError(f"{source}, {name}: {count} entries have the id {value}. Give each its own.")


def _image_columns(records: list[_Image], first_row: int) -> dict[str, Any]:
    listed = [
        (row, category, state)
        for name, state in _STATES.items()
        for row, record in enumerate(records, start=first_row)
        for category in getattr(record, name) or ()
    ]
    rows, categories, states = zip(*listed, strict=True) if listed else ((), (), ())
    return {
        "id": id_column([record.id for record in records]),
        "file": pa.array(map(_file_name, records), pa.string()),
        "size": _numbers([side for record in records for side in (record.width, record.height)]).reshape(-1, 2),
        "verified_image": np.array(rows, np.int32),
        "verified_label": id_column(categories),
        "state": np.array(states, np.int8),
    }


def _file_name(image: _Image) -> str:
    """LVIS uses COCO's images, and only their address says reliably which."""
    if image.coco_url and (not image.file_name or image.not_exhaustive_category_ids is not None):
        return "/".join(image.coco_url.split("/")[-2:])
    return image.file_name or ""


def _box_columns(records: list[_Annotation]) -> dict[str, Any]:
    masks = [bytes(own.segmentation) if len(own.segmentation) > len("null") else None for own in records]
    corners = (own.bbox if own.bbox and len(own.bbox) == 4 and own.bbox[2] else _missing_box(own) for own in records)
    return {
        "image": id_column([own.image_id for own in records]),
        "label": id_column([own.category_id for own in records]),
        "xywh": np.fromiter(chain.from_iterable(corners), np.float64, 4 * len(records)).reshape(-1, 4),
        "crowd": _numbers([own.iscrowd for own in records]) > 0,
        "ignore": _numbers([own.ignore for own in records]) > 0,
        "id": id_column([own.id for own in records]),
        "mask": pa.array(masks, pa.large_binary()) if any(masks) else pa.nulls(len(masks)),
        "area": _numbers([own.area for own in records]),
    }


def _missing_box(record: _Annotation) -> Sequence[float | None]:
    """A mask stands in for a box that is absent or all zeros. The box check reports the rest."""
    from unidist.data.masks import bounds

    stated = record.bbox if record.bbox and len(record.bbox) == 4 else (np.nan,) * 4
    return (None if any(record.bbox or ()) else bounds(bytes(record.segmentation))) or stated


def _numbers(values: Sequence[float | str | None]) -> Floats:
    """NaN for what is none: these fields are optional."""
    try:
        return np.array(values, np.float64)
    except ValueError:
        return np.array([own if re.fullmatch(r"\d+\.?\d*", str(own)) else None for own in values], np.float64)


def _boxes(pieces: Pieces, image_ids: pa.Array, label_ids: pa.Array, source: Location, problems: Problems) -> Boxes:
    """Each column's pieces are freed as it is joined. An unknown image or label is -1, for the box check to drop."""
    columns: dict[str, Any] = {}
    for name, known, kind, field, home in (
        ("image", image_ids, "unknown-image", "image_id", "images"),
        ("label", label_ids, "unknown-class", "category_id", "categories"),
    ):
        ids = joined(pieces.pop(name))
        columns[name] = positions_of(ids, known)

        def describe(row: int, ids: pa.Array = ids, field: str = field, home: str = home) -> tuple[Location, str, str]:
            return source, f"annotations[{row}]", f"{field} {ids[row].as_py()!r} is not in `{home}`. Add it."

        problems.each("error", kind, np.flatnonzero(columns[name] < 0), describe)
    for name in list(pieces):
        columns[name] = joined(pieces.pop(name)) if name in ("id", "mask") else np.concatenate(pieces.pop(name))
    return Boxes(**columns)


def write_coco(split: Annotations, classes: Indices, names: Sequence[str], file: Location) -> None:
    """`classes` holds each label's position in `names`. Category ids are those positions plus one."""
    from unidist.data.masks import segmentations

    images: list[dict[str, Any]] = []
    columns = zip(id_list(split.images.id), split.images.file.to_pylist(), split.images.size.tolist(), strict=True)
    for row, (original, name, (width, height)) in enumerate(columns):
        ids = {"id": original} if isinstance(original, int) else {"id": row + 1, "original_id": original}
        images.append(ids | {"file_name": name, "width": width, "height": height})
    boxes = split.boxes
    if split.verified is not None:
        keys = {ABSENT: "neg_category_ids", PARTIAL: "not_exhaustive_category_ids"}
        keys |= {PRESENT: "pos_category_ids"} if split.protocol == "openimages" else {}
        for image in images:
            image |= {key: [] for key in keys.values()}
        for row, label, state in zip(*(column.tolist() for column in vars(split.verified).values()), strict=True):
            if state in keys:  # In LVIS's form, its boxes say that a label is present.
                images[row][keys[state]].append(int(classes[label]) + 1)

    def annotation(row: int, mask: bytes | None) -> msgspec.Raw:
        xywh = boxes.xywh[row].tolist()
        record = {
            "id": row + 1,
            "image_id": images[boxes.image[row]]["id"],
            "category_id": int(classes[boxes.label[row]]) + 1,
            "bbox": xywh,
            "area": xywh[2] * xywh[3] if np.isnan(boxes.area[row]) else float(boxes.area[row]),
            "iscrowd": int(boxes.crowd[row]),
        }
        extras = ({"ignore": 1} if boxes.ignore[row] else {}) | ({"segmentation": msgspec.Raw(mask)} if mask else {})
        return msgspec.Raw(msgspec.json.encode(record | extras))

    categories = [{"id": index, "name": name} for index, name in enumerate(names, start=1)]
    annotations = [annotation(row, mask) for row, mask in enumerate(segmentations(split))]
    file.write(
        msgspec.json.encode({"info": {}, "categories": categories, "images": images, "annotations": annotations})
    )
