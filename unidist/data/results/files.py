"""Reading result files into detections on a split's images, and writing them."""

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
from unidist.data.table import Annotations, Detections, Flags, Floats, Indices, renumbered
from unidist.errors import SourceError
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
    """Read a detector's results on the images of `truth`.

    The file has the ids of `classes.listed`, and the detections get positions in `classes.labels`.
    """
    if source.suffix in TABLE_SUFFIXES:
        found = _placed(source, truth, classes, *read_result_table(source))
        if truth.in_pixels:
            size = truth.images.size[found.image]
            if (row := _first(size[:, 0] == 0)) is not None:
                image = truth.images.id[found.image[row]]
                raise SourceError(truth.source, "its size is unknown. Set `images`.", f"image {image}")
            found.xywh[:] *= np.tile(size, 2)
    else:
        from unidist.data.results.scanner import scan_results  # needs numba

        _require_pixels(truth)
        data = utf8_bytes(source)
        found = _placed(source, truth, classes, *(scan_results(data) or _decode(data, source)))
    if (row := _first((found.xywh[:, 2] < 0) | (found.xywh[:, 3] < 0))) is not None:
        raise SourceError(source, "the box has a negative size. Write it as x, y, width, height.", f"result {row}")
    return _as_labels(found, classes, source)


def read_mask_results(source: Location, truth: Annotations, classes: Classes) -> tuple[Detections, MaskResults]:
    """Read detections with masks, as `read_results` does. Boxes are NaN unless every result has one."""
    from unidist.data.masks import MaskResult, encode_all

    _require_pixels(truth)
    results = read_json(source, list[MaskResult], f"{_MEANING} with masks")
    xywh = np.full((len(results), 4), np.nan)
    if all(result.bbox and len(result.bbox) == 4 for result in results):
        xywh = _boxes([result.bbox or () for result in results])
    image_ids = id_column([result.image_id for result in results])
    category_ids = id_column([result.category_id for result in results])
    score = np.array([result.score for result in results], float)
    found = _placed(source, truth, classes, image_ids, category_ids, xywh, score)
    _require_finite(source, found.score[:, None])
    segmentations = [result.segmentation for result in results]
    masks = encode_all(segmentations, truth.images.size[found.image], source, "result {}".format)
    kept = np.flatnonzero(np.array(classes.targets, int)[found.label] >= 0)
    masks = masks if len(kept) == len(masks) else masks.take(kept)
    return _as_labels(found, classes, source), MaskResults(source, masks, kept)


def results_bytes(detections: Detections, truth: Annotations, labels: Sequence[Label]) -> bytes:
    """Return a COCO result file, with the ids that the annotation files use."""
    images = id_list(truth.images.id)
    categories = [written_id(label.id) if label.original is None else label.original for label in labels]
    rows = zip(*(column.tolist() for column in vars(detections).values()), strict=True)
    return msgspec.json.encode([_Result(images[image], categories[label], *rest) for image, label, *rest in rows])


def _first(faulty: Flags) -> int | None:
    """Return the first row that is flagged, if any is."""
    return int(faulty.argmax()) if faulty.any() else None


def _require_pixels(truth: Annotations) -> None:
    if not truth.in_pixels:
        raise SourceError(truth.source, "these boxes are fractions of images that were not found. Set `images`.")


def _require_finite(source: Location, values: Floats) -> None:
    if (row := _first(~np.isfinite(values).all(axis=1))) is not None:
        raise SourceError(source, "the box or the score is not finite. Take the result out.", f"result {row}")


def _boxes(boxes: Sequence[Sequence[float]]) -> Floats:
    return np.fromiter(chain.from_iterable(boxes), float).reshape(-1, 4)


def _decode(data: bytes, source: Location) -> tuple[pa.Array, pa.Array, Floats, Floats]:
    """Return the columns of `scan_results`, for a file in any form; or say what is wrong with it."""
    results = decode_json(data, list[_Result], source, _MEANING)
    xywh = _boxes([result.bbox for result in results])
    score = np.array([result.score for result in results], float)
    _require_finite(source, np.column_stack([xywh, score]))
    image_ids = id_column([result.image_id for result in results])
    category_ids = id_column([result.category_id for result in results])
    return image_ids, category_ids, xywh, score


def _placed(
    source: Location,
    truth: Annotations,
    classes: Classes,
    image_ids: Indices | pa.Array,
    category_ids: Indices | pa.Array,
    xywh: Floats,
    score: Floats,
) -> Detections:
    """Return the detections, with ids replaced by positions in `truth.images` and `classes.listed`."""
    image = positions_of(pa.array(image_ids), truth.images.id)
    if (row := _first(image < 0)) is not None:
        raise SourceError(
            source,
            f"image_id {image_ids[row]} is not in {truth.source}. Give results on these images, with their ids.",
            f"result {row}",
        )
    label = positions_of(pa.array(category_ids), id_column([written_id(label.id) for label in classes.listed]))
    if (row := _first(label < 0)) is not None:
        raise SourceError(
            source,
            f"category_id {category_ids[row]} is not a class of the detector's data set. Use that data set's ids.",
            f"result {row}",
        )
    return Detections(image, label, xywh, score)


def _as_labels(found: Detections, classes: Classes, source: Location) -> Detections:
    kept = renumbered(found, "label", np.array(classes.targets, np.int32))
    if len(kept) < len(found):
        log.warning("%s: %d results are of classes that are left out.", source, len(found) - len(kept))
    return kept
