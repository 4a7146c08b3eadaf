"""A sample of each label's boxes, and cutting them out of their images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image

from unidist.data.images.decoding import UndecodableError, load_image
from unidist.data.table import Annotations, Indices
from unidist.storage import Location

SHARP_SIDE = 24  # pixels; the side of the smallest square box that still shows its object well
_MARGIN = 0.08  # of a box's width and height, on each side


@dataclass(frozen=True)
class BoxCrop:
    label: int  # a position in the data set's labels
    file: Location
    file_digest: tuple[int, str | None]  # its bytes, and its checksum if that is known
    image_size: tuple[int, int]  # as annotated; 0 if unknown
    corners: tuple[float, float, float, float]  # with a margin, and inside the annotated size

    @property
    def side(self) -> float:
        """The side of a square of the same area, in pixels."""
        left, top, right, bottom = self.corners
        return ((right - left) * (bottom - top)) ** 0.5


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
    xywh = np.concatenate([split.boxes.xywh for split in splits])
    sizes = np.concatenate([split.images.size for split in splits])[image]
    limits = np.where(sizes > 0, sizes, np.inf)
    has_file = np.concatenate([split.images.bytes for split in splits])[image] > 0
    top_left = np.clip(xywh[:, :2] - _MARGIN * xywh[:, 2:], 0, limits)
    bottom_right = np.clip(xywh[:, :2] + (1 + _MARGIN) * xywh[:, 2:], 0, limits)
    area = (bottom_right - top_left).prod(axis=1)
    is_usable = ~np.concatenate([split.boxes.crowd for split in splits]) & has_file & (area > 0)

    rows = np.random.default_rng(0).permutation(np.flatnonzero(is_usable))
    is_small = area[rows] < SHARP_SIDE**2
    turn = _count_earlier(np.column_stack([label[rows], image[rows], is_small]))
    rows = rows[np.lexsort((turn, is_small))]
    rows = rows[_count_earlier(label[rows, None]) < per_label]

    crops = []
    for row in rows[np.argsort(image[rows], kind="stable")].tolist():
        number = int(np.searchsorted(first_images, image[row], side="right")) - 1
        split, position = splits[number], int(image[row] - first_images[number])
        file, size = split.image_file(position)
        digest = int(split.images.bytes[position]), split.images.checksum[position].as_py()
        left, top, right, bottom = np.concatenate([top_left[row], bottom_right[row]]).tolist()
        crops.append(BoxCrop(int(label[row]), file, digest, size, (left, top, right, bottom)))
    return crops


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


def _count_earlier(keys: Indices) -> Indices:
    """Return, for each row of `keys`, how many rows before it are equal to it."""
    order = np.lexsort(keys.T)
    is_first = np.concatenate([[True], np.diff(keys[order], axis=0).any(axis=1)])[: len(keys)]
    position = np.arange(len(keys))
    counts = np.empty(len(keys), np.int64)
    counts[order] = position - np.maximum.accumulate(np.where(is_first, position, 0))
    return counts
