"""Pairs of images that their files' names suggest. Only pixels decide whether they belong together."""

import posixpath
import re
from collections.abc import Sequence

import numpy as np

from unidist.data.groups.pool import numbered
from unidist.data.table import Indices

_VERSION = re.compile(r"(_[a-z]{3,4})?\.rf\.\w+$| ?\(\d+\)$")  # as Roboflow and browsers mark one
_NUMBER = re.compile(r"([0-9]{1,18})")


def namesakes(files: Sequence[str]) -> Indices:
    """Return pairs of rows, (n, 2), whose names differ only in their folder, extension and mark of a version."""
    key = numbered([_stem(file).rpartition("/")[2] for file in files])
    order = np.argsort(key, kind="stable")
    return np.concatenate([_within(key, order, gap) for gap in (1, 2)])


def neighbours(files: Sequence[str], sizes: Indices) -> Indices:
    """Return pairs of rows of one size whose names count on: successive frames, and tiles in a row or a column."""
    series, places = [], []
    for file, (width, height) in zip(files, sizes.tolist(), strict=True):
        parts = _NUMBER.split(_stem(file))  # Text and numbers take turns.
        numbers = [0, 0, 0, 0, *map(int, parts[1::2])]
        if (numbers[-2] - numbers[-4], numbers[-1] - numbers[-3]) == (width, height):  # SAHI names both corners.
            parts, numbers = parts[:-4], numbers[:-2]
        series.append(f"{width}x{height} {''.join(parts[:-4])} {'#'.join(parts[-5::2])}")
        places.append(numbers[-2:])
    key, (first, second) = numbered(series), np.array(places, np.int64).reshape(-1, 2).T
    columns = numbered(list(zip(key.tolist(), second.tolist(), strict=True)))
    return np.concatenate(
        [_within(key, np.lexsort((second, first, key))), _within(columns, np.lexsort((first, columns)))]
    )


def _stem(file: str) -> str:
    return _VERSION.sub("", posixpath.splitext(file)[0])


def _within(key: Indices, order: Indices, gap: int = 1) -> Indices:
    pairs = np.column_stack([order[:-gap], order[gap:]])
    return pairs[key[pairs[:, 0]] == key[pairs[:, 1]]]
