"""A sample of each label's boxes, and cutting them out of their images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from PIL import Image

from unidist.console import log
from unidist.data.images.decoding import UndecodableError, load_image
from unidist.data.table import Annotations, Indices
from unidist.storage import Location

SHARP_SIDE = 24  # pixels; the side of the smallest square box that still shows its object well
_MARGIN = 0.08  # of a box's width and height, on each side


@dataclass(frozen=True)
class BoxCrop:
    label: int  # a position in the data set's labels
    file: Location
    image_size: tuple[int, int]  # as annotated
    corners: tuple[float, float, float, float]  # with a margin, and inside the image

    @property
    def side(self) -> float:
        """The side of a square of the same area, in pixels."""
        left, top, right, bottom = self.corners
        return ((right - left) * (bottom - top)) ** 0.5


def sample_crops(splits: Sequence[Annotations], per_label: int) -> list[BoxCrop]:
    """Choose up to `per_label` boxes of each label among one data set's splits, the same every time.

    Boxes that are large enough come first, and among those one from each image. The result is sorted by image.
    """
    first_images = np.cumsum([0, *(len(split.images) for split in splits)])
    image = np.concatenate([split.boxes.image + first for split, first in zip(splits, first_images, strict=False)])
    label = np.concatenate([split.boxes.label for split in splits])
    xywh = np.concatenate([split.boxes.xywh for split in splits])
    limits = np.concatenate([split.images.size for split in splits])[image]
    top_left = np.clip(xywh[:, :2] - _MARGIN * xywh[:, 2:], 0, limits)
    bottom_right = np.clip(xywh[:, :2] + (1 + _MARGIN) * xywh[:, 2:], 0, limits)
    area = (bottom_right - top_left).prod(axis=1)
    is_usable = ~np.concatenate([split.boxes.crowd for split in splits]) & (area > 0)

    rows = np.random.default_rng(0).permutation(np.flatnonzero(is_usable))
    is_small = area[rows] < SHARP_SIDE**2
    turn = _count_earlier(np.column_stack([label[rows], image[rows], is_small]))
    rows = rows[np.lexsort((turn, is_small))]
    rows = rows[_count_earlier(label[rows, None]) < per_label]

    crops = []
    for row in rows[np.argsort(image[rows], kind="stable")].tolist():
        split = int(np.searchsorted(first_images, image[row], side="right")) - 1
        file, size = splits[split].image_file(int(image[row] - first_images[split]))
        left, top, right, bottom = np.concatenate([top_left[row], bottom_right[row]]).tolist()
        crops.append(BoxCrop(int(label[row]), file, size, (left, top, right, bottom)))
    return crops


def cut_out(crops: Sequence[BoxCrop], side: int) -> Iterator[Image.Image | None]:
    """Yield each crop squeezed into a square, or None if its image cannot be decoded."""
    for (file, size), of_image in groupby(crops, key=lambda crop: (crop.file, crop.image_size)):
        try:
            image = load_image(file, size)
        except UndecodableError as error:
            log.warning("%s, and its boxes are left out.", error)
            yield from (None for _ in of_image)
        else:
            yield from (image.resize((side, side), Image.Resampling.BICUBIC, crop.corners) for crop in of_image)


def _count_earlier(keys: Indices) -> Indices:
    """Return, for each row of `keys`, how many rows before it are equal to it."""
    order = np.lexsort(keys.T)
    is_first = np.concatenate([[True], np.diff(keys[order], axis=0).any(axis=1)])[: len(keys)]
    position = np.arange(len(keys))
    counts = np.empty(len(keys), np.int64)
    counts[order] = position - np.maximum.accumulate(np.where(is_first, position, 0))
    return counts
