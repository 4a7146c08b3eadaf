"""The lines of a YOLO text file. After a box may come keypoints, a confidence or a track id; or it is a polygon."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from unidist.data.formats.common import Fault
from unidist.errors import InputError
from unidist.parsing.text import parse_number, read_lines
from unidist.storage import Location

LongRows = Literal["keypoints", "polygons", "unknown"]  # what the rows with over six numbers are


class YoloRow(NamedTuple):
    line: int
    label: int
    xywh: tuple[float, float, float, float]  # as fractions
    polygon: bytes | None  # as JSON
    score: float | None  # a detector's confidence
    extra: str  # what the row has besides


def parse_rows(file: Location, long_rows: LongRows) -> list[YoloRow | Fault]:
    rows: list[YoloRow | Fault] = []
    for number, line in read_lines(file):
        try:
            rows.append(_parse_line(number, line, long_rows))
        except ValueError as error:
            rows.append(Fault(f"line {number}", f"'{line[:80]}' {error}."))
    return rows


def scores_in(files: Sequence[Location]) -> Iterator[float | None]:
    long_rows = long_rows_in(files)
    return (row.score for file in files for row in parse_rows(file, long_rows) if isinstance(row, YoloRow))


def long_rows_in(files: Iterable[Location]) -> LongRows:
    """Tell from some files of a split. One row alone can be both a polygon and a box with keypoints."""
    rows = []
    for file in files:
        try:
            rows += [_numbers(line)[1:] for _, line in read_lines(file)]
        except (InputError, ValueError):
            continue  # It is reported when the split is read.
    rows = [row for row in rows if len(row) >= 6 and math.isfinite(sum(row)) and not _is_tracked(row)]
    if not rows:
        return "unknown"
    is_uniform = len(set(map(len, rows))) == 1
    return "keypoints" if is_uniform and np.mean(list(map(_has_keypoints, rows))) > 0.5 else "polygons"


def _has_keypoints(values: list[float]) -> bool:
    """Keypoints have a visibility of 0, 1 or 2; or they lie in the box, whose size makes no point of their outline."""
    (x, y, width, height), rest = values[:4], values[4:]
    if len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1, 2}:
        return True
    if len(rest) % 2 or len(rest) < 4:
        return False
    points = np.array([x, y, *rest]).reshape(-1, 2)
    points = points[points.any(axis=1)]  # An unseen keypoint is at 0, 0.
    if not len(points) or (np.abs(points - (x, y)) > 0.6 * np.array([width, height])).any():
        return False
    return bool((np.abs(points.mean(axis=0) - (width, height)) > 1.5 * np.ptp(points, axis=0).max()).any())


def _is_tracked(values: list[float]) -> bool:
    return len(values) == 6 and values[5] >= 1 and values[5].is_integer()


def _numbers(line: str) -> list[float]:
    return list(map(parse_number, re.split(r"[\s;]+|,\s+", line)))


def _parse_line(number: int, line: str, long_rows: LongRows) -> YoloRow:
    try:
        label, *values = _numbers(line)
    except ValueError:
        raise ValueError("should be numbers with spaces between them") from None
    if label < 0 or not label.is_integer():
        raise ValueError("should start with a class id, from 0 up")
    if len(values) < 4:
        raise ValueError("should be `class x y width height`, or a class and a polygon")
    score, extra = None, ""
    if len(values) > 5 and long_rows == "keypoints":
        values, extra = values[:4], "keypoints"
    elif _is_tracked(values) and (values[5] > 1 or long_rows != "polygons"):
        values, score, extra = values[:4], values[4], "a confidence and a track id"
    elif len(values) % 2:
        values, score, extra = values[:-1], values[-1], "a confidence or a track id"
    if len(values) == 4:
        x, y, width, height = values
        xywh = (x - width / 2, y - height / 2, width, height)
    else:
        xs, ys = values[0::2], values[1::2]
        xywh = (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
        if not math.isfinite(sum(values)):
            xywh = (math.nan,) * 4
    if max(values) > 2:
        raise ValueError("seems to be in pixels, and should be in fractions of the image")
    return YoloRow(number, int(label), xywh, msgspec.json.encode([values]) if len(values) > 4 else None, score, extra)
