"""Result files of any detector: COCO's, with boxes or masks, and Open Images' CSV."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import msgspec
import numpy as np
import pyarrow as pa

from unidist.console import log
from unidist.data.classes import Classes
from unidist.data.formats.ids import Id, id_column, id_list, positions_of
from unidist.data.labels import Label, written_id
from unidist.data.results.tables import read_result_table
from unidist.data.table import Annotations, Detections, Floats, Indices, renumbered
from unidist.errors import InputError
from unidist.parsing.json_files import decode_json, read_json
from unidist.parsing.text import utf8_bytes
from unidist.storage import Location

TABLE_SUFFIXES = (".csv", ".tsv")

_MEANING = "a COCO result file"


class _Result(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float


@dataclass(frozen=True)
class MaskResults:
    source: Location
    encoded: pa.Array  # COCO's compressed run lengths, for each detection
    record: Indices  # its position in the file

    def take(self, rows: Indices) -> "MaskResults":
        return MaskResults(self.source, self.encoded.take(rows), self.record[rows])


def read_results(source: Location, truth: Annotations, classes: Classes) -> Detections:
    """Read detections on the images of `truth`, made by a detector of `classes.listed`, as `classes.labels`."""
    if source.suffix in TABLE_SUFFIXES:
        found = _placed(source, truth, classes, *read_result_table(source))
        if truth.in_pixels:
            size = truth.images.size[found.image]
            for row in np.flatnonzero(size[:, 0] == 0)[:1]:
                raise InputError(
                    f"{truth.source}, image {truth.images.id[found.image[row]]}: its size is unknown. Set `images`."
                )
            found.xywh[:] *= np.tile(size, 2)
    else:
        from unidist.data.results.scanner import scan_results  # needs numba

        _require_pixels(truth)
        data = utf8_bytes(source)
        found = _placed(source, truth, classes, *(scan_results(data) or _decode(data, source)))
    for row in np.flatnonzero((found.xywh[:, 2] < 0) | (found.xywh[:, 3] < 0))[:1]:
        raise InputError(f"{source}, result {row}: the box has a negative size. Write it as x, y, width, height.")
    return _as_labels(found, classes, source)


def read_mask_results(source: Location, truth: Annotations, classes: Classes) -> tuple[Detections, MaskResults]:
    """The box of a result that has none is NaN."""
    from unidist.data.masks import MaskResult, encode_all

    _require_pixels(truth)
    results = read_json(source, list[MaskResult], f"{_MEANING} with masks")
    xywh = np.full((len(results), 4), np.nan)
    if all(own.bbox and len(own.bbox) == 4 for own in results):
        xywh = _boxes([own.bbox or () for own in results])
    ids = id_column([own.image_id for own in results]), id_column([own.category_id for own in results])
    found = _placed(source, truth, classes, *ids, xywh, np.array([own.score for own in results], float))
    _require_finite(source, found.score[:, None])
    masks = encode_all(
        [own.segmentation for own in results], truth.images.size[found.image], lambda row: f"{source}, result {row}"
    )
    kept = np.flatnonzero(np.array(classes.targets, int)[found.label] >= 0)
    masks = masks if len(kept) == len(masks) else masks.take(kept)
    return _as_labels(found, classes, source), MaskResults(source, masks, kept)


def results_bytes(detections: Detections, truth: Annotations, labels: Sequence[Label]) -> bytes:
    """A COCO result file with the original ids."""
    images = id_list(truth.images.id)
    categories = [written_id(own.id) if own.original is None else own.original for own in labels]
    rows = zip(*(column.tolist() for column in vars(detections).values()), strict=True)
    return msgspec.json.encode([_Result(images[image], categories[label], *rest) for image, label, *rest in rows])


def _require_pixels(truth: Annotations) -> None:
    if not truth.in_pixels:
        raise InputError(f"{truth.source}: these boxes are fractions of images that were not found. Set `images`.")


def _require_finite(source: Location, values: Floats) -> None:
    for row in np.flatnonzero(~np.isfinite(values).all(axis=1))[:1]:
        raise InputError(f"{source}, result {row}: the box or the score is not finite. Take the result out.")


def _boxes(boxes: Sequence[Sequence[float]]) -> Floats:
    return np.fromiter(chain.from_iterable(boxes), float).reshape(-1, 4)


def _decode(data: bytes, source: Location) -> tuple[pa.Array, pa.Array, Floats, Floats]:
    results = decode_json(data, list[_Result], source, _MEANING)
    xywh, score = _boxes([result.bbox for result in results]), np.array([result.score for result in results], float)
    _require_finite(source, np.column_stack([xywh, score]))
    return id_column([own.image_id for own in results]), id_column([own.category_id for own in results]), xywh, score


def _placed(
    source: Location,
    truth: Annotations,
    classes: Classes,
    image_ids: Indices | pa.Array,
    category_ids: Indices | pa.Array,
    xywh: Floats,
    score: Floats,
) -> Detections:
    image = positions_of(pa.array(image_ids), truth.images.id)
    for row in np.flatnonzero(image < 0)[:1]:
        raise InputError(
            f"{source}, result {row}: image_id {image_ids[row]} is not in {truth.source}. "
            "Give results on these images, with their ids."
        )
    label = positions_of(pa.array(category_ids), id_column([written_id(own.id) for own in classes.listed]))
    for row in np.flatnonzero(label < 0)[:1]:
        raise InputError(
            f"{source}, result {row}: category_id {category_ids[row]} is not a class of "
            "the detector's data set. Use that data set's ids."
        )
    return Detections(image, label, xywh, score)


def _as_labels(found: Detections, classes: Classes, source: Location) -> Detections:
    kept = renumbered(found, "label", np.array(classes.targets, np.int32))
    if len(kept) < len(found):
        log.warning("%s: %d results are of classes that are left out.", source, len(found) - len(kept))
    return kept
