"""Checks on a split's boxes. Whatever they repair or drop, they report."""

from dataclasses import replace

import numpy as np

from unidist.data.checks.problems import Problems
from unidist.data.formats.common import Reading
from unidist.data.table import Annotations, Flags, Floats, Indices

_OVERHANG = 1.0  # pixels; tools disagree on whether the last pixel counts
_FRACTION_OVERHANG = 0.01  # of the image's side, while its size is unknown
_BOXES_AT_ONCE = 1 << 15  # so that they stay in the processor's cache


def check_boxes(reading: Reading, keep_empty: bool, problems: Problems) -> Annotations:
    """Bring boxes into pixels, turn inverted ones round, and drop those that enclose nothing or belong nowhere."""
    annotations = _in_pixels(reading.annotations)
    boxes = annotations.boxes
    if annotations.in_pixels:
        size, margin = annotations.images.size, _OVERHANG
    else:
        size, margin = np.ones_like(annotations.images.size), _FRACTION_OVERHANG
    # The last row is for the boxes of unknown images, which the reader has reported.
    limits = np.vstack([np.where(size > 0, size + margin, np.inf), [0, 0]])
    rows = _suspects(annotations, limits, margin)
    if not len(rows):
        return annotations
    xywh = boxes.xywh[rows]
    known = (boxes.image[rows] >= 0) & (boxes.label[rows] >= 0)

    def report(kind: str, affected: Flags, message: str) -> None:
        problems.each("warning", kind, rows[known & affected], lambda row: (*reading.origin(row), message))

    finite = np.isfinite(xywh).all(axis=1)
    report("invalid-box", ~finite, "the box is not four finite numbers, or its image's size is unknown; dropped.")
    xywh[~finite] = 0
    kept = (xywh[:, 2:] != 0).all(axis=1)
    outcome = "cannot be found" if keep_empty else "is dropped"
    report("empty-box", finite & ~kept, f"the box has no area, and {outcome}.")
    kept |= finite & keep_empty

    inverted = kept & (xywh[:, 2:] < 0).any(axis=1)
    report("inverted-box", inverted, "the box's corners are swapped; turned round.")
    xywh[:, :2] += np.minimum(xywh[:, 2:], 0)
    xywh[:, 2:] = np.abs(xywh[:, 2:])
    if inverted.any():
        boxes = replace(boxes, xywh=boxes.xywh.copy())
        boxes.xywh[rows] = xywh

    beyond = (xywh[:, :2] < -margin) | (xywh[:, :2] + xywh[:, 2:] > limits[boxes.image[rows]])
    report("box-outside-image", kept & beyond.any(axis=1), "the box leaves the image; training clips it.")
    dropped = rows[~(kept & known)]
    if len(dropped):
        boxes = boxes.take(np.delete(np.arange(len(boxes)), dropped))
    return replace(annotations, boxes=boxes)


def _in_pixels(annotations: Annotations) -> Annotations:
    if annotations.in_pixels or not annotations.images.size.any():
        return annotations
    boxes = annotations.boxes
    scale = np.tile(np.where(annotations.images.size > 0, annotations.images.size, np.nan), 2)[boxes.image]
    return replace(annotations, boxes=replace(boxes, xywh=boxes.xywh * scale), in_pixels=True)


def _suspects(annotations: Annotations, limits: Floats, margin: float) -> Indices:
    """Return the rows that may be at fault. Nearly all boxes are sound, and this spares copying them."""
    boxes = annotations.boxes
    found = [np.zeros(0, int)]
    right, bottom = np.minimum(limits, np.finfo(float).max).T.copy()
    for start in range(0, len(boxes), _BOXES_AT_ONCE):
        rows = slice(start, start + _BOXES_AT_ONCE)
        x, y, width, height = boxes.xywh[rows].T
        image = boxes.image[rows]
        with np.errstate(invalid="ignore", over="ignore"):
            sound = (x + width <= right[image]) & (y + height <= bottom[image]) & (boxes.label[rows] >= 0)
        sound &= (np.minimum(width, height) > 0) & (np.minimum(x, y) >= -margin) & (image >= 0)
        found.append(start + np.flatnonzero(~sound))
    return np.concatenate(found)
