"""Open Images: a CSV file of boxes, with class names, image-level labels and a hierarchy in files near it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unidist.data.checks.problems import Problems
from unidist.data.formats.cache import cached
from unidist.data.formats.common import Reading, SplitSource, images_near
from unidist.data.formats.ids import joined, positions_of
from unidist.data.hierarchy import read_parents
from unidist.data.labels import Label
from unidist.data.table import ABSENT, PRESENT, Annotations, Boxes, Floats, Images, Verified
from unidist.errors import InputError
from unidist.parsing.csv_columns import Rows, header_of, read_csv_columns
from unidist.parsing.text import read_lines
from unidist.storage import Location

BOX_COLUMNS = ("imageid", "labelname", "xmin", "xmax", "ymin", "ymax")

_LONGEST_LINE = 10_000
_LABEL_COLUMNS = ("imageid", "labelname", "confidence")
_MOST_BOXABLE = 1000  # The list of all image-level classes has 20,000, of which 600 have boxes.


class _Files(NamedTuple):
    descriptions: Location | None
    image_labels: Location | None
    hierarchy: Location | None


def is_box_table(file: Location) -> bool:
    try:
        return bool(header_of(file, BOX_COLUMNS))
    except InputError:
        return False


def read_open_images(request: SplitSource, problems: Problems) -> Reading:
    source, here = request.source, request.source.parent
    beside = here.children()
    descriptions = request.config.descriptions or _only(here, beside, r".*class.*description.*\.csv", source)
    image_labels = request.split.image_labels or _image_labels_beside(source, beside)
    hierarchy = request.config.hierarchy
    if b"/m/" in source.read(4096):  # Other data sets in this format have no use for Open Images' hierarchy.
        for folder in (here, here.parent):
            hierarchy = hierarchy or _only(folder, folder.children(), r".*hierarchy.*\.json", source)
    files = _Files(descriptions, image_labels, hierarchy)
    annotations = cached(
        source,
        [file.stamp() for file in (source, *files) if file is not None],
        [request.dataset, request.is_training, list(map(str, files))],
        lambda own: _parse(request, files, own),
        problems,
    )
    boxes, pictures = annotations.boxes, request.split.images or images_near(source, annotations.images)
    return Reading(
        replace(annotations, image_folder=pictures), lambda box: (source, f"line {boxes.id[box]}"), hierarchy
    )


def _only(folder: Location, names: Sequence[str], pattern: str, source: Location) -> Location | None:
    """The file that fits. Among several, those for masks and for all image-level classes give way."""
    found = [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE) and not name.startswith(".")]
    found = [name for name in found if "segmentable" not in name] or found
    found = [name for name in found if "boxable" in name] or found
    if len(found) > 1:
        raise InputError(
            f"{source}: both {found[0]} and {found[1]} lie near it. Name the right one as `descriptions`, "
            "`hierarchy` or `image_labels`."
        )
    return folder / found[0] if found else None


def _image_labels_beside(source: Location, names: Sequence[str]) -> Location | None:
    def split_of(name: str) -> list[str]:
        return re.findall(r"train|val|test", name.lower())[:1]

    fitting = [
        name
        for name in names
        if not split_of(name) or not split_of(source.name) or split_of(name) == split_of(source.name)
    ]
    return _only(source.parent, fitting, r".*imagelabels.*\.csv", source)


def _parse(request: SplitSource, files: _Files, problems: Problems) -> Annotations:
    source = request.source

    def complain(line: int, cause: str) -> None:
        problems.error("unreadable", source, f"line {line}", cause)

    pieces = [
        (rows.texts("imageid"), rows.texts("labelname"), fractions_of(rows), rows.flags("isgroupof"), rows.lines)
        for rows in read_csv_columns(source, BOX_COLUMNS, ["isgroupof"], complain)
    ]
    if not pieces:
        raise InputError(f"{source}: there are no boxes in this file. Check the path.")
    image_pieces, label_pieces, *others = zip(*pieces, strict=True)
    image, label, (xywh, crowd, line) = joined(image_pieces), joined(label_pieces), map(np.concatenate, others)

    names = _read_descriptions(files.descriptions) if files.descriptions else {}
    label_ids = pa.array(sorted({*label.unique().to_pylist(), *_boxable(names, files)} - {""}), pa.string())
    labels = tuple(
        Label(request.dataset, own, names.get(own, own), own if own.startswith("/m/") else "")
        for own in label_ids.to_pylist()
    )
    if files.descriptions and (unnamed := [own.id for own in labels if own.freebase and own.id not in names]):
        message = f"has no name for {len(unnamed)} classes, such as {unnamed[0]}, so their ids stand in."
        problems.warn("unnamed-classes", files.descriptions, None, message)
    image_ids, verified = image.unique(), None
    if files.image_labels is None:
        image_ids = image_ids.sort()
        if any(own.freebase for own in labels):
            message = "found no image-level labels, so every class counts as verified everywhere. Set `image_labels`."
            problems.warn("no-image-labels", source, None, message)
    else:
        image_ids, verified = _read_image_labels(files.image_labels, image_ids, label_ids, request.is_training)

    has_suffix = pc.match_substring_regex(image_ids, r"\.(jpe?g|png|bmp|webp|tiff?)$", ignore_case=True)
    files = pc.if_else(has_suffix, image_ids, pc.binary_join_element_wise(image_ids, ".jpg", ""))
    boxes = Boxes(
        image=positions_of(image, image_ids),
        label=positions_of(label, label_ids),
        xywh=xywh,
        crowd=crowd,
        ignore=np.zeros(len(line), bool),
        id=pa.array(line),
        mask=pa.nulls(len(line)),
        area=np.full(len(line), np.nan),
    )
    images = Images.of(image_ids, files, np.zeros((len(image_ids), 2)))
    return Annotations(source, labels, images, boxes, verified, in_pixels=False, protocol="openimages")


def _boxable(names: Iterable[str], files: _Files) -> set[str]:
    """The classes that the data set has, though a split may have no box of them."""

    def lists() -> Iterator[set[str]]:
        yield set(names)
        if files.hierarchy:
            yield {name for name, parents in read_parents(files.hierarchy).items() if parents}
        if files.image_labels:
            pieces = read_csv_columns(files.image_labels, _LABEL_COLUMNS)
            yield {name for rows in pieces for name in rows.texts("labelname").unique().to_pylist()}

    return next((own for own in lists() if 0 < len(own) <= _MOST_BOXABLE), set())


def fractions_of(rows: Rows) -> Floats:
    """The rows' boxes, as x, y, width and height."""
    corners = np.column_stack([rows.numbers(name) for name in ("xmin", "ymin", "xmax", "ymax")])
    for row in np.flatnonzero((np.isfinite(corners) & (corners > 2)).any(axis=1)):
        rows.complain(rows.lines[row], "the box seems to be in pixels, and should be in fractions.")
    corners[:, 2:] -= corners[:, :2]
    return corners


def _read_descriptions(file: Location) -> dict[str, str]:
    """Older files have no header."""
    names = {}
    for number, line in read_lines(file):
        delimiter = re.search(r"[,;\t|]", line)
        cells = [
            cell.strip()
            for cell in next(csv.reader([line[:_LONGEST_LINE]], delimiter=delimiter[0] if delimiter else ","))
        ]
        if any(cells) and (len(cells) < 2 or not all(cells[:2])):
            raise InputError(f"{file}, line {number}: should be a class's id and its name.")
        if any(cells) and "labelname" not in map(str.lower, cells):
            key, name = cells[1::-1] if cells[1].startswith("/m/") else cells[:2]
            names[key] = name
    return names


def _read_image_labels(
    file: Location, boxed: pa.Array, label_ids: pa.Array, only_boxed: bool
) -> tuple[pa.Array, Verified]:
    """Return all image ids, and what was verified. Training has no use for the millions of images without boxes."""
    images, labels, present = [pa.array([], pa.string())], [np.zeros(0, np.int32)], [np.zeros(0, bool)]
    for rows in read_csv_columns(file, _LABEL_COLUMNS):
        label = pc.index_in(rows.texts("labelname"), label_ids)
        ours = label.is_valid()
        images.append(rows.texts("imageid").filter(ours))
        labels.append(label.drop_null().to_numpy())
        present.append(rows.flags("confidence", may_be_unknown=False)[ours.to_numpy(zero_copy_only=False)])
    image, is_present = joined(images), np.concatenate(present)
    image_ids = (boxed if only_boxed else joined([boxed, image])).unique().sort()
    state = np.where(is_present, PRESENT, ABSENT).astype(np.int8)
    verified = Verified(pc.index_in(image, image_ids).fill_null(-1).to_numpy(), np.concatenate(labels), state)
    return image_ids, verified.take(np.flatnonzero(verified.image >= 0))
