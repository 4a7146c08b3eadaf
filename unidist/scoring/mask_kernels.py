"""Areas and overlaps of masks in COCO's compressed run lengths, without drawing them.

The runs go down the columns, and start with background. Each is written in characters of five bits, and from the
fourth on, as its difference to the last run of its kind.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unidist.data.table import Flags, Floats, Indices
from unidist.scoring.kernels import helper, kernel


class Masks(NamedTuple):
    """The run lengths of many masks, end to end."""

    start: Indices  # (n + 1,), into `text`
    text: NDArray[np.uint8]

    @classmethod
    def of(cls, encoded: pa.Array) -> "Masks":
        """View an array of Arrow's large binary type, without copying it."""
        _, offsets, text = encoded.buffers()
        start = np.frombuffer(offsets, np.int64)[encoded.offset : encoded.offset + len(encoded) + 1]
        return cls(start, np.frombuffer(text or b"", np.uint8))


@helper
def _decode(masks: Masks, row: int, edges: Indices) -> tuple[int, int]:
    """Put the end of each run into `edges`. Return the number of runs, and the area or, if invalid, -1."""
    run = last = before_last = value = shift = end = area = 0
    for position in range(masks.start[row], masks.start[row + 1]):
        bits = int(np.int64(masks.text[position]) - 48)
        value |= (bits & 31) << shift
        shift += 5
        if bits < 0 or bits > 63 or shift > 60:
            return 0, -1
        if not bits & 32:  # the run's last character
            if bits & 16:  # the sign bit
                value -= 1 << shift
            if run > 2:
                value += before_last
            if value < 0:
                return 0, -1
            end += value
            area += value * (run & 1)  # Odd runs are foreground.
            edges[run] = end
            run += 1
            before_last, last = last, value
            value = shift = 0
    return run, area


@kernel
def measure_masks(masks: Masks) -> tuple[Floats, Indices]:
    """Return each mask's area, and the number of pixels in its whole image, which is -1 if the text is not valid."""
    count = len(masks.start) - 1
    areas = np.empty(count)
    pixels = np.empty(count, np.int64)
    edges = np.zeros(np.diff(masks.start).max() + 1 if count else 1, np.int64)
    for row in range(count):
        runs, area = _decode(masks, row, edges)
        areas[row] = area
        pixels[row] = edges[runs - 1] if area >= 0 and runs else -1
    return areas, pixels


@kernel
def mask_overlaps(
    truth: Masks, truth_rows: Indices, crowd: Flags, found: Masks, found_rows: Indices, spans: Indices, total: int
) -> Floats:
    """Return the `total` overlaps that `spans` asks for; `protocol_kernels` describes both.

    An overlap is the IoU; or against a crowd, the share of the detection that lies inside it.
    """
    overlaps = np.zeros(total)
    paired = np.flatnonzero(spans[:, 1] > spans[:, 0])
    most = (spans[:, 1] - spans[:, 0]).max() if len(spans) else 0
    # Detections with the same span are taken together, so that its masks are decoded once, into these three.
    edges = np.empty(1024, np.int64)
    starts = np.zeros(most + 1, np.int64)
    areas = np.zeros(most, np.int64)
    current = -1
    found_edges = np.empty(1024, np.int64)
    for detection in paired[np.argsort(spans[paired, 0])]:
        first, end = spans[detection, 0], spans[detection, 1]
        row = found_rows[detection]
        if first != current:
            current = first
            rows = truth_rows[first:end]
            edges = _with_room(edges, (truth.start[rows + 1] - truth.start[rows]).sum())
            for box in range(len(rows)):
                runs, areas[box] = _decode(truth, rows[box], edges[starts[box] :])
                starts[box + 1] = starts[box] + runs
        found_edges = _with_room(found_edges, found.start[row + 1] - found.start[row])
        runs, area = _decode(found, row, found_edges)
        for box in range(end - first):
            shared = _shared(found_edges[:runs], edges[starts[box] : starts[box + 1]])
            whole = area if crowd[first + box] else area + areas[box] - shared
            overlaps[spans[detection, 2] + box] = shared / max(whole, 1)
    return overlaps


@kernel
def _with_room(buffer: Indices, length: int) -> Indices:
    """Return `buffer` if it is long enough, or else a new one."""
    return buffer if len(buffer) >= length else np.empty(2 * length, np.int64)


@helper
def _shared(first: Indices, second: Indices) -> int:
    """Return the area that two masks share. Each is foreground from its edge 0 to 1, from 2 to 3, and so on."""
    shared = index = other = 0
    while index + 1 < len(first) and other + 1 < len(second):
        shared += max(min(first[index + 1], second[other + 1]) - max(first[index], second[other]), 0)
        if first[index + 1] < second[other + 1]:
            index += 2
        else:
            other += 2
    return shared
