"""Checks on a split's boxes. Whatever they repair or drop, they report."""

from dataclasses import replace

import numpy as np

from unidist.data.checks.problems import Problems
from unidist.data.formats.common import Reading
from unidist.data.table import Annotations, Flags, Floats, Indices, repeated_rows

MOST_BOXES_IN_AN_IMAGE = 10_000

_LARGEST = 1e9  # pixels
_OVERHANG = 1.0  # pixels; tools disagree on whether the last pixel counts
_FRACTION_OVERHANG = 0.01  # of the image's side, while its size is unknown
_BOXES_TO_TELL_BY = 2000
_BOXES_AT_ONCE = 1 << 15  # so that they stay in the processor's cache


def check_boxes(reading: Reading, keep_empty: bool, problems: Problems) -> Annotations:
    """Bring boxes into pixels, turn inverted ones round, and drop those that enclose nothing or belong nowhere."""
    annotations = _in_pixels(reading.annotations)
    boxes = annotations.boxes
    _refuse_crowding(annotations, problems)
    if reading.annotations.in_pixels and (cause := misreading(boxes.xywh, boxes.image, annotations.images.size)):
        problems.error("misread-boxes", annotations.source, None, f"{cause} Convert them.")
    repeats = repeated_rows(boxes) if annotations.may_repeat and not keep_empty else np.zeros(0, int)
    problems.each(
        "warning", "repeated-box", repeats, lambda row: (*reading.origin(row), "the box is repeated, and counts once.")
    )
    if annotations.in_pixels:
        size, margin = annotations.images.size, _OVERHANG
    else:
        size, margin = np.ones_like(annotations.images.size), _FRACTION_OVERHANG
    # The last row is for the boxes of unknown images, which the reader has reported.
    limits = np.vstack([np.where(size > 0, size + margin, np.inf), [0, 0]])
    rows = np.union1d(_suspects(annotations, limits, margin), repeats)
    if not len(rows):
        return annotations
    xywh = boxes.xywh[rows]
    known = (boxes.image[rows] >= 0) & (boxes.label[rows] >= 0) & ~np.isin(rows, repeats)

    def report(kind: str, affected: Flags, message: str) -> None:
        problems.each("warning", kind, rows[known & affected], lambda row: (*reading.origin(row), message))

    finite = (np.abs(xywh) < _LARGEST).all(axis=1)
    report(
        "invalid-box",
        ~finite,
        "the box is not four numbers of a possible size, or its image's size is unknown; dropped.",
    )
    xywh[~finite] = 0
    kept = (xywh[:, 2:] != 0).all(axis=1)
    outcome = "cannot be found" if keep_empty else "is dropped"
    report("empty-box", finite & ~kept, f"the box has no area, and {outcome}.")
    kept |= finite & keep_empty

    if reading.annotations.in_pixels:
        report(
            "tiny-box",
            kept & (np.abs(xywh) <= 1).all(axis=1) & (xywh % 1).any(axis=1),
            "the box is within the first pixel. It may be in fractions.",
        )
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


def misreading(xywh: Floats, image: Indices, sizes: Indices) -> str | None:
    """Return a sentence if boxes that should be x, y, width and height in pixels are clearly something else."""
    rows = np.arange(0, len(xywh), len(xywh) // _BOXES_TO_TELL_BY + 1)
    rows = rows[(image[rows] >= 0) & (np.abs(xywh[rows]) < _LARGEST).all(axis=1)]
    start, extent, size = xywh[rows, :2], xywh[rows, 2:], sizes[image[rows]]
    if len(rows) and ((np.abs(xywh[rows]) <= 1.1).all(axis=1) & (extent % 1).any(axis=1)).mean() > 0.5:
        return "the boxes seem to be fractions of the image, and should be in pixels."
    limit = np.where(size > 0, 1.05 * size, np.inf)
    leaving = np.count_nonzero((start + extent > limit).any(axis=1))
    if leaving >= max(3, len(rows) / 10) and ((start <= extent) & (extent <= limit)).all():
        return "the boxes leave their images, and seem to be two corners. They should be x, y, width and height."
    return None


def _refuse_crowding(annotations: Annotations, problems: Problems) -> None:
    if len(annotations.boxes) > MOST_BOXES_IN_AN_IMAGE:
        counts = np.bincount(annotations.boxes.image + 1)[1:]
        for image in np.flatnonzero(counts > MOST_BOXES_IN_AN_IMAGE):
            message = f"has {counts[image]:,} boxes, and the limit is {MOST_BOXES_IN_AN_IMAGE:,}. Cut it into tiles."
            problems.error("too-many-boxes", annotations.source, f"image {annotations.images.id[image]}", message)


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
    right, bottom = np.minimum(limits, _LARGEST).T.copy()
    for start in range(0, len(boxes), _BOXES_AT_ONCE):
        rows = slice(start, start + _BOXES_AT_ONCE)
        x, y, width, height = boxes.xywh[rows].T
        image = boxes.image[rows]
        with np.errstate(invalid="ignore", over="ignore"):
            sound = (x + width <= right[image]) & (y + height <= bottom[image]) & (boxes.label[rows] >= 0)
        sound &= (np.minimum(width, height) > 0) & (np.minimum(x, y) >= -margin) & (image >= 0)
        sound &= np.maximum(x, width) > annotations.in_pixels
        found.append(start + np.flatnonzero(~sound))
    return np.concatenate(found)
