"""Writing a split with other class ids, as COCO or as YOLO."""

import posixpath
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from unidist.console import log, track
from unidist.data.formats.ids import id_list
from unidist.data.masks import segmentations
from unidist.data.table import ABSENT, PARTIAL, PRESENT, Annotations, Indices, run_starts
from unidist.errors import InputError
from unidist.storage import Location


def write_coco(split: Annotations, classes: Indices, names: Sequence[str], file: Location) -> None:
    """`classes` holds each label's position in `names`. Category ids are those positions plus one."""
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


def write_yolo(split: Annotations, classes: Indices, pictures: Location, labels: Location) -> None:
    """Put the images, as links where that is possible, into `pictures`, and their boxes into `labels`."""
    files = split.images.file.to_pylist()
    stems = [posixpath.splitext(name)[0] for name in files]
    if len(set(stems)) < len(stems):
        raise InputError(f"{split.source}: two images differ at most in their extension, which YOLO cannot hold.")
    boxes = split.boxes.take(np.argsort(split.boxes.image, kind="stable"))
    size = np.maximum(split.images.size[boxes.image], 1)
    low, high = (np.clip(corner / size, 0, 1) for corner in (boxes.xywh[:, :2], boxes.xywh[:, :2] + boxes.xywh[:, 2:]))
    centred, kept = np.hstack([(low + high) / 2, high - low]), ~boxes.crowd & (high > low).all(axis=1)
    if not kept.all():
        log.warning(
            "%s: YOLO cannot hold %d crowds or boxes outside their image; left out.", split.source, (~kept).sum()
        )

    first = run_starts(boxes.image, len(files))
    with track(f"Exporting {split.title}", len(files)) as tracker:
        for image, (name, stem) in enumerate(zip(files, stems, strict=True)):
            rows = (row for row in range(first[image], first[image + 1]) if kept[row])
            lines = (
                f"{classes[boxes.label[row]]} {' '.join(f'{value:.6f}' for value in centred[row])}\n" for row in rows
            )
            (labels / f"{stem}.txt").write("".join(lines).encode())
            (pictures / name).mirror(split.image_file(image)[0])
            tracker.advance()
