"""Checks on one split. Whatever they repair or drop, they report."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from PIL import Image

from unidist.data.checks.problems import Problems, Severity
from unidist.data.formats.common import Reading
from unidist.data.images.decoding import ImageFinder
from unidist.data.images.inspection import TOO_LARGE, UNDECODABLE, WHOLE, Inspect
from unidist.data.table import Annotations, Flags, Floats, Images, Indices

_OVERHANG = 1.0  # pixels; tools disagree on whether the last pixel counts
_BOXES_AT_ONCE = 1 << 15  # so that they stay in the processor's cache


def check_images(
    annotations: Annotations, inspect: Inspect, skip_missing: bool, problems: Problems
) -> tuple[Annotations, Indices]:
    """Find and open each image's file, and fill in what it tells. Also return the rows that have none."""
    folder, images = annotations.image_folder, annotations.images
    assert folder is not None
    present = folder.files()
    if not present:
        problems.error("missing-image", folder, None, "this folder is missing or empty. Check `images`.")
        return annotations, np.zeros(0, int)
    names, found = _find_files(annotations, ImageFinder(present), skip_missing, problems)
    missing = np.setdiff1d(np.arange(len(images)), found)
    if not len(found):
        return annotations, missing
    files = [(names[row], present[names[row]]) for row in found.tolist()]
    seen = inspect(annotations.title, folder, files)

    def report(severity: Severity, kind: str, affected: Flags, message: str) -> None:
        def filled(at: int) -> str:
            return message.format(*seen["size"][at], *stated[at], source=annotations.source)

        problems.each(severity, kind, np.flatnonzero(affected), lambda at: (folder / files[at][0], None, filled(at)))

    stated, turned = images.size[found], seen["orientation"] > 1
    upright = (stated == seen["size"]).all(axis=1) | ~stated.any(axis=1)
    as_stored = ~upright & (seen["orientation"] > 4) & (stated[:, ::-1] == seen["size"]).all(axis=1)
    limit = f"has more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels. Cut it into tiles, or scale it down."
    misfit = "is {}x{}, but {source} says {}x{}, so its boxes may not fit. Use the original image, or correct the size."
    report("error", "wrong-size", (seen["state"] == WHOLE) & ~upright & ~as_stored, misfit)
    report("error", "too-many-pixels", seen["state"] == TOO_LARGE, limit)
    report(
        "warning",
        "undecodable-image",
        seen["state"] == UNDECODABLE,
        "is cut short or no image, so it is skipped in training and gets no detections.",
    )
    report("warning", "turned-image", turned & upright, "is turned by EXIF; its boxes are taken to fit it upright.")
    report("warning", "turned-image", as_stored, "is turned by EXIF, but annotated at {2}x{3}, so it is used unturned.")

    size, file_bytes = images.size.copy(), images.bytes.copy()
    thumbnails = np.zeros((len(images), seen["thumbnail"].shape[1]), np.uint8)
    size[found] = np.where(stated > 0, stated, seen["size"])
    file_bytes[found], thumbnails[found] = [length for _, length in files], seen["thumbnail"]
    return replace(
        annotations, images=Images(images.id, pa.array(names, pa.string()), size, file_bytes, thumbnails)
    ), missing


def _find_files(
    annotations: Annotations, finder: ImageFinder, skip_missing: bool, problems: Problems
) -> tuple[list[str], Indices]:
    """Return the names, as the files spell them, and the rows that were found."""
    images, folder, source = annotations.images, annotations.image_folder, annotations.source
    names, found, missing = images.file.to_pylist(), [], []
    spelling: dict[str, str] = {}
    for row, name in enumerate(names):
        file = finder.find(name)
        if file and spelling.setdefault(file, name) != name:
            message = f"'{name}' and '{spelling[file]}' both lead to {folder}/{file}. Correct `images`."
            problems.error("missing-image", source, f"image {images.id[row]}", message)
        elif file:
            names[row] = file
            found.append(row)
        else:
            missing.append(row)
    outcome = ", and is left out." if skip_missing else ". Add the image, correct `images`, or set `skip_missing`."
    problems.each(
        "warning" if skip_missing else "error",
        "missing-image",
        np.array(missing, int),
        lambda row: (source, f"image {images.id[row]}", f"'{names[row]}' is not in {folder}{outcome}"),
    )
    return names, np.array(found, int)


def check_boxes(reading: Reading, keep_empty: bool, problems: Problems) -> Annotations:
    """Bring boxes into pixels, turn inverted ones round, and drop those that enclose nothing or belong nowhere."""
    annotations = _in_pixels(reading.annotations)
    boxes = annotations.boxes
    # The last row is for the boxes of unknown images, which the reader has reported.
    size, margin = (
        (annotations.images.size, _OVERHANG) if annotations.in_pixels else (np.ones_like(annotations.images.size), 0.01)
    )
    limits = np.vstack([np.where(size > 0, size + margin, np.inf), [0, 0]])
    rows = _suspects(annotations, limits, margin)
    if not len(rows):
        return annotations
    xywh, known = boxes.xywh[rows], (boxes.image[rows] >= 0) & (boxes.label[rows] >= 0)

    def report(kind: str, affected: Flags, message: str) -> None:
        problems.each("warning", kind, rows[known & affected], lambda row: (*reading.origin(row), message))

    finite = np.isfinite(xywh).all(axis=1)
    report("invalid-box", ~finite, "the box is not four finite numbers, or its image's size is unknown; dropped.")
    xywh[~finite] = 0
    kept = (xywh[:, 2:] != 0).all(axis=1)
    report(
        "empty-box", finite & ~kept, f"the box has no area, and {'cannot be found' if keep_empty else 'is dropped'}."
    )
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
    if len(dropped := rows[~(kept & known)]):
        boxes = boxes.take(np.delete(np.arange(len(boxes)), dropped))
    return replace(annotations, boxes=boxes)


def _in_pixels(annotations: Annotations) -> Annotations:
    if annotations.in_pixels or not annotations.images.size.any():
        return annotations
    boxes = annotations.boxes
    scale = np.tile(np.where(annotations.images.size > 0, annotations.images.size, np.nan), 2)[boxes.image]
    return replace(annotations, boxes=replace(boxes, xywh=boxes.xywh * scale), in_pixels=True)


def _suspects(annotations: Annotations, limits: Floats, margin: float) -> Indices:
    """The rows that may be at fault. Nearly all are not, and this spares copying them."""
    boxes, found = annotations.boxes, [np.zeros(0, int)]
    right, bottom = np.minimum(limits, np.finfo(float).max).T.copy()
    for start in range(0, len(boxes), _BOXES_AT_ONCE):
        rows = slice(start, start + _BOXES_AT_ONCE)
        (x, y, width, height), image = boxes.xywh[rows].T, boxes.image[rows]
        with np.errstate(invalid="ignore", over="ignore"):
            sound = (x + width <= right[image]) & (y + height <= bottom[image]) & (boxes.label[rows] >= 0)
        sound &= (np.minimum(width, height) > 0) & (np.minimum(x, y) >= -margin) & (image >= 0)
        found.append(start + np.flatnonzero(~sound))
    return np.concatenate(found)
