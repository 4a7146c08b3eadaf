"""A strip of example crops for each label."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from unidist.data.images.decoding import UndecodableError, load_image
from unidist.data.table import Annotations, Indices, run_starts
from unidist.errors import MissingFileError
from unidist.report.drawing import jpeg_bytes
from unidist.storage import Location

SIDE = 72  # pixels
COUNT = 4  # crops in a strip
_CONTEXT = 1.3  # a crop's side, as a multiple of the box's longer side
_SURROUNDINGS, _SHOWN_SIDE = 2.5, 280  # like `_CONTEXT` and `SIDE`, for a box that is to be judged
_MOST_CONSIDERED = 200  # boxes of one label


class BoxInImage(NamedTuple):
    file: Location
    size: tuple[int, int]  # of the image, as annotated
    xywh: list[float]


def choose_boxes(split: Annotations) -> list[Indices]:
    """Return the rows of up to `COUNT` boxes for each label.

    They are of different images, and drawn at random among the larger half, in which there is something to see.
    """
    boxes = split.boxes
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(~boxes.crowd))
    by_label = shuffled[np.argsort(boxes.label[shuffled], kind="stable")]
    chosen = []
    for start, end in pairwise(run_starts(boxes.label[by_label], len(split.labels))):
        rows = by_label[start:end][:_MOST_CONSIDERED]
        _, first_of_each_image = np.unique(boxes.image[rows], return_index=True)
        rows = rows[np.sort(first_of_each_image)]
        if len(rows):
            sides = boxes.xywh[rows, 2:].min(axis=1)
            rows = rows[np.argsort(sides < np.median(sides), kind="stable")]
        chosen.append(rows[:COUNT])
    return chosen


def draw_strip(examples: Sequence[BoxInImage]) -> bytes:
    """Return a JPEG of the examples' crops side by side, or no bytes if none of the images can be read."""
    crops = [crop for example in examples if (crop := _crop(example))]
    if not crops:
        return b""
    strip = Image.new("RGB", (SIDE * COUNT, SIDE), "white")
    for position, crop in enumerate(crops):
        strip.paste(crop, (position * SIDE, 0))
    return jpeg_bytes(strip, quality=80)


def draw_in_context(box: BoxInImage, better: Sequence[float] | None) -> bytes:
    """Return a JPEG of a box and what is around it, with a `better` box in green; no bytes without the image."""
    try:
        image = load_image(box.file, box.size)
    except (UndecodableError, MissingFileError):
        return b""
    corners = np.array([box.xywh, better or box.xywh]).reshape(2, 2, 2).cumsum(axis=1)  # box, corner, axis
    start, end = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    size = np.minimum(max(_SURROUNDINGS * (end - start).max(), max(image.size) / 4), image.size)
    origin = ((start + end - size) / 2).clip(0, image.size - size)
    scale = _SHOWN_SIDE / size.max()
    shown = image.resize(
        np.ceil(size * scale).astype(int).tolist(), Image.Resampling.BICUBIC, (*origin, *origin + size)
    )
    for drawn, colour in zip(corners, ("yellow", "lime") if better else ("yellow",), strict=False):
        ImageDraw.Draw(shown).rectangle(((drawn - origin) * scale).ravel().tolist(), outline=colour, width=2)
    return jpeg_bytes(shown, quality=70)


def _crop(example: BoxInImage) -> Image.Image | None:
    """Cut out a square around the box, and outline the box. Return None if there is nothing to show."""
    try:
        image = load_image(example.file, example.size)
    except UndecodableError:
        return None
    # Every point is an (x, y) array, in the image's pixels.
    corner = np.array(example.xywh[:2])
    box_start = corner.clip(0, image.size)
    box_end = (corner + example.xywh[2:]).clip(0, image.size)
    if not (box_end > box_start).all():
        return None
    side = max(_CONTEXT * (box_end - box_start).max(), 4)
    origin = (box_start + box_end - side) / 2
    seen_start, seen_end = origin.clip(0, image.size), (origin + side).clip(0, image.size)

    scale = (SIDE - 2) / side  # Two pixels part a crop from the next.
    seen_size = np.ceil((seen_end - seen_start) * scale).astype(int).tolist()
    seen = image.resize(seen_size, Image.Resampling.BICUBIC, (*seen_start, *seen_end))
    crop = Image.new("RGB", (SIDE - 2, SIDE - 2), "whitesmoke")
    crop.paste(seen, tuple(((seen_start - origin) * scale).round().astype(int).tolist()))
    ImageDraw.Draw(crop).rectangle([*(box_start - origin) * scale, *(box_end - origin) * scale], outline="white")
    return crop
