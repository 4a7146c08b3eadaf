"""A strip of example crops for each label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from unidist.data.images.decoding import UndecodableError, load_image
from unidist.data.table import Annotations, Indices, run_starts
from unidist.report.drawing import jpeg_bytes
from unidist.storage import Location

SIDE, COUNT = 72, 4
_CONTEXT = 1.3  # a crop's side, in the box's longer sides
_MOST_CONSIDERED = 200


class BoxInImage(NamedTuple):
    file: Location
    size: tuple[int, int]  # of the image, as annotated
    xywh: list[float]


def choose_boxes(split: Annotations) -> list[Indices]:
    """For each label: boxes of different images, at random among the larger half, in which one can see something."""
    boxes, random = split.boxes, np.random.default_rng(0)
    rows = random.permutation(np.flatnonzero(~boxes.crowd))
    rows = rows[np.argsort(boxes.label[rows], kind="stable")]
    starts, chosen = run_starts(boxes.label[rows], len(split.labels)), []
    for own in (some[:_MOST_CONSIDERED] for some in np.split(rows, starts[1:])[:-1]):
        own = own[np.sort(np.unique(boxes.image[own], return_index=True)[1])]
        sides = boxes.xywh[own, 2:].min(axis=1)
        chosen.append(own[np.argsort(sides < np.median(sides), kind="stable")][:COUNT] if len(own) else own)
    return chosen


def draw_strip(examples: Sequence[BoxInImage]) -> bytes:
    """Empty if none of the images can be read."""
    crops = [crop for example in examples if (crop := _crop(example))]
    strip = Image.new("RGB", (SIDE * COUNT, SIDE), "white")
    for place, crop in enumerate(crops):
        strip.paste(crop, (place * SIDE, 0))
    return jpeg_bytes(strip, quality=80) if crops else b""


def _crop(example: BoxInImage) -> Image.Image | None:
    try:
        picture = load_image(example.file, example.size)
    except UndecodableError:
        return None
    size, corner = np.array(picture.size), np.array(example.xywh[:2])
    first, last = corner.clip(0, size), (corner + example.xywh[2:]).clip(0, size)
    if not (last > first).all():
        return None
    side = max(_CONTEXT * (last - first).max(), 4)
    origin, scale = (first + last - side) / 2, (SIDE - 2) / side
    near, far = origin.clip(0, size), (origin + side).clip(0, size)
    crop = Image.new("RGB", (SIDE - 2,) * 2, "whitesmoke")
    part = picture.resize(np.ceil((far - near) * scale).astype(int).tolist(), Image.Resampling.BICUBIC, (*near, *far))
    crop.paste(part, tuple(((near - origin) * scale).round().astype(int).tolist()))
    ImageDraw.Draw(crop).rectangle([*(first - origin) * scale, *(last - origin) * scale], outline="white")
    return crop
