"""A sample of each label's boxes, and cutting them out of their images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from PIL import Image

from unidist.data.images.decoding import UndecodableError, load_image
from unidist.data.table import Annotations, Floats, Indices, count_earlier
from unidist.storage import Location

SHARP_SIDE = 24  # pixels; the side of the smallest square box that still shows its object well
_MARGIN = 0.08  # of a box's width and height, on each side


@dataclass(frozen=True)
class BoxCrop:
    label: int  # a position in the data set's labels
    file: Location
    checksum: str | None  # of the file, if it has been inspected
    image_size: tuple[int, int]  # as annotated; 0 if unknown
    corners: tuple[float, float, float, float]  # with a margin, and inside the annotated size

    @property
    def side(self) -> float:
        """The side of a square of the same area, in pixels."""
        left, top, right, bottom = self.corners
        return ((right - left) * (bottom - top)) ** 0.5

    def part(self, shares: tuple[float, float, float, float]) -> Self:
        """Return a part of the crop. Its left, top, right and bottom are given as shares of the whole."""
        start, end = np.reshape(self.corners, (2, 2))
        left, top, right, bottom = (start + np.reshape(shares, (2, 2)) * (end - start)).ravel().tolist()
        return replace(self, corners=(left, top, right, bottom))


def sample_crops(splits: Sequence[Annotations], per_label: int) -> list[BoxCrop]:
    """Choose up to `per_label` boxes of each label among one data set's splits, the same every time.

    Boxes that are large enough come first, and among those one from each image. Images without a file are passed
    over. The result is sorted by image.
    """
    splits = [split for split in splits if split.images.bytes.any()]
    if not splits:
        return []
    first_images = np.cumsum([0, *(len(split.images) for split in splits)])
    image = np.concatenate([split.boxes.image + first for split, first in zip(splits, first_images, strict=False)])
    label = np.concatenate([split.boxes.label for split in splits])
    corners = np.concatenate([_corners(split) for split in splits])
    area = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
    is_usable = area > 0

    rows = np.random.default_rng(0).permutation(np.flatnonzero(is_usable))
    is_small = area[rows] < SHARP_SIDE**2
    turn = count_earlier(np.column_stack([label[rows], image[rows], is_small]))
    rows = rows[np.lexsort((turn, is_small))]
    rows = rows[count_earlier(label[rows, None]) < per_label]

    crops = []
    for row in rows[np.argsort(image[rows], kind="stable")].tolist():
        number = int(np.searchsorted(first_images, image[row], side="right")) - 1
        crops.append(_crop(splits[number], image[row] - first_images[number], label[row], corners[row]))
    return crops


def all_crops(split: Annotations) -> tuple[Indices, list[BoxCrop]]:
    """Return the rows of all boxes that can be cut out, sorted by image, and their crops."""
    boxes, corners = split.boxes, _corners(split)
    rows = np.flatnonzero((corners[:, 2:] > corners[:, :2]).all(axis=1))
    rows = rows[np.argsort(boxes.image[rows], kind="stable")]
    return rows, [_crop(split, boxes.image[row], boxes.label[row], corners[row]) for row in rows]


def _corners(split: Annotations) -> Floats:
    """Return each box's corners with a margin; zeros for a crowd, and in an image without a file."""
    boxes, images = split.boxes, split.images
    limits = np.where(images.size > 0, images.size, np.inf)[boxes.image]
    top_left = np.clip(boxes.xywh[:, :2] - _MARGIN * boxes.xywh[:, 2:], 0, limits)
    bottom_right = np.clip(boxes.xywh[:, :2] + (1 + _MARGIN) * boxes.xywh[:, 2:], 0, limits)
    return np.hstack([top_left, bottom_right]) * (~boxes.crowd & (images.bytes[boxes.image] > 0))[:, None]


def _crop(split: Annotations, image: int, label: int, corners: Floats) -> BoxCrop:
    file, size = split.image_file(int(image))
    left, top, right, bottom = corners.tolist()
    return BoxCrop(int(label), file, split.images.checksum[int(image)].as_py(), size, (left, top, right, bottom))


def cut_out(crops: Sequence[BoxCrop], side: int) -> Iterator[Image.Image | None]:
    """Yield each crop squeezed into a square, or None if its image cannot be decoded or is not as annotated."""
    load = lru_cache(maxsize=1)(_load_as_annotated)
    for crop in crops:
        image = load(crop.file, crop.image_size)
        left, top, right, bottom = crop.corners
        if image is None or left >= image.width or top >= image.height:
            yield None
        else:
            inside = left, top, min(right, image.width), min(bottom, image.height)
            yield image.resize((side, side), Image.Resampling.BICUBIC, inside)


def _load_as_annotated(file: Location, size: tuple[int, int]) -> Image.Image | None:
    try:
        image = load_image(file, size)
    except UndecodableError:
        return None
    return image if image.size == size or not any(size) else None
