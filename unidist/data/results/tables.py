"""Results in Open Images' CSV: a row for each detection, or the challenge's row for each image."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unidist.data.formats.ids import joined
from unidist.data.formats.open_images import BOX_COLUMNS, fractions_of
from unidist.data.table import Floats
from unidist.parsing.csv_columns import Rows, header_of, read_csv_columns
from unidist.storage import Location

_FIELDS = ("labelname", "score", "xmin", "ymin", "xmax", "ymax")  # of each detection in a PredictionString


def read_result_table(source: Location) -> tuple[pa.Array, pa.Array, Floats, Floats]:
    """Return the image ids, the class ids, the boxes in fractions, and the scores."""
    header = header_of(source, ["imageid"]).names
    score = "score"
    pieces: Iterator[Rows]
    if "predictionstring" in header:
        pieces = map(_unpacked, read_csv_columns(source, ["imageid", "predictionstring"]))
    else:
        if "confidence" in header and "score" not in header:
            score = "confidence"
        pieces = read_csv_columns(source, [*BOX_COLUMNS, score])
    columns = [(pa.array([], pa.string()), pa.array([], pa.string()), np.zeros((0, 4)), np.zeros(0))]
    for rows in pieces:
        xywh = fractions_of(rows)
        scores = rows.numbers(score)
        for row in np.flatnonzero(~np.isfinite(xywh).all(axis=1) | ~np.isfinite(scores)):
            rows.complain(rows.lines[row], "the box or the score is not finite. Take the result out.")
        columns.append((rows.texts("imageid"), rows.texts("labelname"), xywh, scores))
    images, labels, boxes, scores = zip(*columns, strict=True)
    return joined(images), joined(labels), np.concatenate(boxes), np.concatenate(scores)


def _unpacked(rows: Rows) -> Rows:
    """Turn rows with a PredictionString for each image into one row for each detection."""
    texts = rows.cells["predictionstring"].combine_chunks()
    words = pc.ascii_split_whitespace(pc.if_else(pc.equal(texts, ""), None, texts))
    counts, left_over = np.divmod(pc.list_value_length(words).fill_null(0).to_numpy(), len(_FIELDS))
    for row in np.flatnonzero(left_over):
        rows.complain(rows.lines[row], "each detection should be `label score xmin ymin xmax ymax`.")
    owner = np.repeat(np.arange(len(counts)), counts)
    flat = words.flatten()
    cells = {name: flat[position :: len(_FIELDS)] for position, name in enumerate(_FIELDS)}
    return Rows(rows.complain, pa.table(cells | {"imageid": rows.texts("imageid").take(owner)}), rows.lines[owner])
