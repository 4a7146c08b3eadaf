"""Polygons as COCO's compressed run lengths, with the very pixels that pycocotools gives them.

It rounds the corners to a grid five times as fine as the pixels, and walks along every edge on that grid. Only the
places where an edge crosses the middle of a pixel column matter, so these kernels compute those alone.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from unidist.data.table import Floats, Indices

_FINE = 5
_MIDDLE = _FINE // 2  # A column's middle lies between this fine step of it and the next.


@njit(cache=True, nogil=True, error_model="numpy")
def draw(coordinates: Floats, width: int, height: int) -> NDArray[np.uint8]:
    """Return the run lengths of a polygon that is given as x, y, x, y, and so on."""
    corners = (_FINE * coordinates[: len(coordinates) // 2 * 2] + 0.5).astype(np.int64).reshape(-1, 2)
    # How many columns have their middle to the left of each corner.
    passed = np.clip((corners[:, 0] + _MIDDLE) // _FINE, 0, width)
    # Sort by counting, into a bucket for each column. A bucket holds few crossings, so those are inserted in order.
    start = np.zeros(width + 1, np.int64)
    for edge in range(len(corners)):
        start[min(passed[edge - 1], passed[edge]) + 1 : max(passed[edge - 1], passed[edge]) + 1] += 1
    start = np.cumsum(start)
    end, crossings = start.copy(), np.empty(start[-1], np.int64)
    for edge in range(len(corners)):
        left, right = (edge - 1, edge) if corners[edge - 1, 0] < corners[edge, 0] else (edge, edge - 1)
        for column in range(passed[left], passed[right]):
            y = _crossing(corners[left, 0], corners[left, 1], corners[right, 0], corners[right, 1], column)
            pixel = column * height + min(max((y + _MIDDLE) // _FINE, 0), height)
            place = end[column]
            while place > start[column] and crossings[place - 1] > pixel:
                crossings[place] = crossings[place - 1]
                place -= 1
            crossings[place] = pixel
            end[column] += 1
    return _compressed(_run_ends(crossings, width * height))


@njit(inline="always", error_model="numpy")
def _crossing(left_x: int, left_y: int, right_x: int, right_y: int, column: int) -> int:
    """Return the fine y at which an edge crosses a column's middle: the upper one of the two steps beside it."""
    x = _FINE * column + _MIDDLE
    if right_x - left_x >= abs(right_y - left_y):
        slope = (right_y - left_y) / (right_x - left_x)
        return int(left_y + slope * (x - left_x + (slope < 0)) + 0.5)
    top_x, top_y = (left_x, left_y) if left_y < right_y else (right_x, right_y)
    slope = (right_x - left_x) / (right_y - left_y)
    # The division may round the other way than the walk does, so the last steps are walked.
    step = max(math.floor((x + 0.5 - top_x) / slope) - 1, 0)
    while (top_x + slope * (step + 1) + 0.5 >= x + 1) == (top_x > x):
        step += 1
    return top_y + step


@njit(cache=True, nogil=True)
def _run_ends(crossings: Indices, pixels: int) -> Indices:
    """Each crossing ends a run, but two at one pixel cancel out."""
    ends, count = np.empty(len(crossings) + 1, np.int64), 0
    for pixel in crossings:
        if count and ends[count - 1] == pixel:
            count -= 1
        elif pixel < pixels:
            ends[count] = pixel
            count += 1
    ends[count] = pixels
    return ends[: count + 1]


@njit(cache=True, nogil=True)
def _compressed(ends: Indices) -> NDArray[np.uint8]:
    """Write runs in the characters that `scoring.mask_kernels` describes."""
    text, length = np.empty(13 * len(ends), np.uint8), 0
    for run in range(len(ends)):
        value = ends[run] - (ends[run - 1] if run else 0) - (ends[run - 2] - ends[run - 3] if run > 2 else 0)
        while not -16 <= value < 16:
            text[length] = 48 + (value & 31 | 32)
            length, value = length + 1, value >> 5
        text[length] = 48 + (value & 31)
        length += 1
    return text[:length]
