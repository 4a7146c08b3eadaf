"""Deciding, from the files themselves, whether two images that overlap show the same scene.

They do if no part of the overlap differs. If some part does, they still do if most of their annotated objects are in
both, as in neighbouring frames. A fixed camera's images with other objects in them pass neither test.
"""

import io
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from unidist.data.groups.overlay import Overlay
from unidist.data.groups.sketches import Grey, Transform, in_pixels
from unidist.data.images.decoding import DECODING_FAULTS, in_eight_bits, orientation_of, upright_pixels
from unidist.data.table import Arrays, Floats
from unidist.storage import Location

_SIDES = (160, 320, 640)  # pixels, at one of which an image is compared
_OBJECT_SIDE = 8  # pixels that its typical object should keep
_MOST_OBJECTS = 16  # of an image; the largest are looked for
_SAME_OBJECTS = 0.85  # Parked cars alone can be four fifths of a street's.
_LEAST_CORRELATION, _OF_COPIES, _OF_RESIZED, _OF_TILES = 0.4, 0.8, 0.87, 0.99
_TILES_DIFFER = 1.5  # grey levels, by compression
_MUCH_TEXTURE, _SOME_TEXTURE = 900, 300  # pixels. Two or three simple shapes can match by chance.


class View(NamedTuple):
    file: Location
    content: int  # see `Images.content`
    size: tuple[int, ...]
    boxes: Floats  # (n, 4): corners, in fractions of the image


class Overlap(NamedTuple):
    first: View
    second: View
    transform: Transform


def compare(_: None, overlaps: Sequence[Overlap]) -> Arrays:
    """Return a `score` for how alike each two images are, up to 1. It is 0 if they show different scenes."""
    load = lru_cache(maxsize=64)(_load)
    scores = []
    for *views, transform in overlaps:
        first, second = (load(view.file, _side_for(view.boxes, transform)) for view in views)
        scores.append(likeness(first, second, views, transform))
    return {"score": np.array(scores, float)}


def likeness(first: Grey, second: Grey, views: Sequence[View], transform: Transform) -> float:
    """Return the correlation of two images' detail if they show the same scene, and else 0."""
    import cv2

    mapping = in_pixels(transform, first.shape, second.shape)
    if abs(np.linalg.det(mapping[:, :2])) < 1:  # Work on the one that has fewer pixels in the overlap.
        first, second, views, mapping = second, first, views[::-1], cv2.invertAffineTransform(mapping)
    overlay = Overlay(first, second, mapping)
    if overlay.correlation < _LEAST_CORRELATION:
        return 0
    back = cv2.invertAffineTransform(overlay.mapping)
    boxes = _largest(views[0].boxes, first, np.eye(2, 3)), _largest(views[1].boxes, second, back)
    objects = [(owner, *box) for owner, own in enumerate(boxes) for box in own.round().astype(int).tolist()]
    # Rough resizing garbles fences and wires. A fixed camera's images have one size, so they are not excused by that.
    is_resized = not objects and views[0].size != views[1].size and overlay.correlation > _OF_RESIZED
    is_same = (is_resized and overlay.is_whole) or _is_unchanged(overlay) or _has_same_objects(overlay, objects)
    return overlay.correlation if is_same else 0


def _is_unchanged(overlay: Overlay) -> bool:
    if overlay.correlation < _OF_COPIES or overlay.has_changes():
        return False
    if overlay.is_whole or overlay.texture > _MUCH_TEXTURE:
        return True
    # Tiles share only a strip, but its very pixels.
    return overlay.correlation > _OF_TILES and overlay.difference < _TILES_DIFFER and overlay.texture > _SOME_TEXTURE


def _has_same_objects(overlay: Overlay, objects: Sequence[tuple[int, ...]]) -> bool:
    found = missed = 0
    for box in objects:
        is_in_both = overlay.is_in_both(*box)
        found, missed = found + (is_in_both is True), missed + (is_in_both is False)
        if missed > (1 - _SAME_OBJECTS) * len(objects):
            return False
    return found >= max(_SAME_OBJECTS * (found + missed), 1) and overlay.texture > _MUCH_TEXTURE


def _largest(boxes: Floats, grey: Grey, mapping: Transform) -> Floats:
    """Return an image's largest boxes, in the pixels that `mapping` leads to."""
    rows = np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable")[:_MOST_OBJECTS]
    corners = boxes[rows][:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 4, 2) * grey.shape[::-1]
    corners = corners @ mapping[:, :2].T + mapping[:, 2]
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])


def _side_for(boxes: Floats, transform: Transform) -> int:
    if np.abs(transform @ [0.5, 0.5, 1] - 0.5).max() > 0.6:  # They share only a strip.
        return _SIDES[-1]
    if not len(boxes):
        return _SIDES[1]
    typical = np.sort((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))[len(boxes) // 2] ** 0.5
    return next((side for side in _SIDES if side * typical >= _OBJECT_SIDE), _SIDES[-1])


def _load(file: Location, side: int) -> Grey:
    try:
        with Image.open(io.BytesIO(file.read())) as image:
            draft = image.draft("L", _within(image.size, side))
            grey = in_eight_bits(image).convert("L")
            if max(grey.size) > side:
                grey = grey.resize(_within(grey.size, side), Image.Resampling.BILINEAR, draft[1] if draft else None)
            return upright_pixels(grey, orientation_of(image))
    except DECODING_FAULTS:  # It has changed since it was inspected.
        return np.zeros((1, 1), np.uint8)


def _within(size: tuple[int, int], side: int) -> tuple[int, int]:
    return max(size[0] * side // max(size), 1), max(size[1] * side // max(size), 1)
