"""Whether two files show the same image, though resized, compressed again, mirrored or turned."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unidist.data.images.decoding import load_image
from unidist.data.table import Flags, Indices, count_earlier
from unidist.parallel import map_in_batches, map_in_threads
from unidist.storage import Location

Thumbnails = NDArray[np.uint8]  # one, or a row for each
Signatures = NDArray[np.float32]  # likewise

SIDE = 16
SIGNATURE_LENGTH = 2 * SIDE * (SIDE - 1) + 1

_LEAST_CONTRAST = 8  # grey levels. Blank images are all alike, and give nothing away.
_ORBITS = ([0, 3, 12, 15], [5, 6, 9, 10], [1, 2, 4, 7, 8, 11, 13, 14])  # the cells of a 4 x 4 grid that turns exchange
_NEIGHBOURS, _CANDIDATES = 16, 3
_FARTHEST, _MOST_MEAN_DIFFERENCE = 12, 4  # grey levels, over the coarse grid and over a thumbnail
_PAIRS_AT_ONCE = 1 << 16
_COMPARED_SIDE, _BLUR = 640, 1.5  # pixels
_NOISE = 8  # grey levels
_LOST_DETAIL, _SHIFTED_DETAIL = 0.05, 0.35  # of the contrast nearby: by compression, and by rough resizing


def thumbnail(image: Image.Image, region: tuple[float, float, float, float] | None = None) -> Thumbnails:
    return np.asarray(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR, region)).ravel()


def signature(image: Image.Image) -> Signatures:
    """Return a unit vector whose product with that of a copy is near 1, even a brighter or watermarked one.

    It holds a thumbnail's edges: brightness itself would make all dark things on a white ground alike.
    """
    small = thumbnail(image).reshape(SIDE, SIDE).astype(np.float32)
    blank = np.ones(1, np.float32)  # the direction of an image without edges
    edges = np.concatenate([np.diff(small, axis=0).ravel(), np.diff(small, axis=1).ravel(), blank])
    return edges / np.linalg.norm(edges)


class ImagePair(NamedTuple):
    first: Location
    second: Location
    turn: int  # see `turned`: it makes the first like the second
    content: tuple[object, ...] = ()  # stands for the two files in a fingerprint


Compare = Callable[[Sequence[ImagePair]], Flags]


class CopyFinder:
    """Finds, among millions of images, the few whose thumbnails are so alike that they may be copies."""

    def __init__(self, thumbnails: Thumbnails) -> None:
        from scipy.spatial import KDTree

        self.rows = np.flatnonzero(np.ptp(thumbnails, axis=1) >= _LEAST_CONTRAST)
        self._squares = thumbnails.reshape(-1, SIDE, SIDE)
        coarse = thumbnails.reshape(-1, 4, SIDE // 4, 4, SIDE // 4).mean(axis=(2, 4)).reshape(-1, 16)[self.rows]
        self._tree = KDTree(np.hstack([np.sort(coarse[:, cells], axis=1) for cells in _ORBITS]))

    def candidates_for(self, others: "CopyFinder") -> tuple[Indices, Indices, Indices]:
        """Return pairs as the others' row, our row, and the turn of theirs. Each has few, the nearest first."""
        if not len(self.rows) or not len(others.rows):
            return np.zeros(0, int), np.zeros(0, int), np.zeros(0, int)
        nearest = self._tree.query(others._tree.data, _NEIGHBOURS, distance_upper_bound=_FARTHEST, workers=-1)[1]
        position, rank = np.nonzero(nearest < len(self.rows))
        theirs, ours = others.rows[position], self.rows[nearest[position, rank]]
        distances = np.empty((len(theirs), 8))
        for start in range(0, len(theirs), _PAIRS_AT_ONCE):
            rows = slice(start, start + _PAIRS_AT_ONCE)
            first, second = others._squares[theirs[rows]].astype(np.int16), self._squares[ours[rows]]
            for turn in range(8):
                distances[rows, turn] = np.abs(turned(first, turn) - second).mean(axis=(1, 2))
        order = np.lexsort((distances.min(axis=1), theirs))
        order = order[distances[order].min(axis=1) <= _MOST_MEAN_DIFFERENCE]
        order = order[count_earlier(theirs[order, None]) < _CANDIDATES]
        return theirs[order], ours[order], distances[order].argmin(axis=1)


def turned(pixels: NDArray[Any], turn: int) -> NDArray[Any]:
    """Give the last two axes `turn` quarter turns, and from 4 up also mirror them."""
    pixels = np.rot90(pixels, turn, axes=(-2, -1))
    return pixels[..., ::-1] if turn >= 4 else pixels


def compare_here(pairs: Sequence[ImagePair]) -> Flags:
    """Return which pairs are copies."""

    def compare(_: None, batch: Sequence[ImagePair]) -> list[bool]:
        return [is_copy(_grey(pair.first), _grey(pair.second), pair.turn) for pair in batch]

    return np.array(map_in_batches(map_in_threads, compare, None, pairs, "Comparing images") if pairs else [], bool)


def is_copy(first: Image.Image, second: Image.Image, turn: int = 0) -> bool:
    """No part of a copy differs, so two frames of one camera are no copies. Resizing only moves fine detail."""
    from scipy import ndimage

    first = Image.fromarray(turned(np.asarray(first), turn))
    size = np.minimum(first.size, second.size)
    size = np.ceil(size * min(1, _COMPARED_SIDE / size.max())).astype(int).tolist()
    pixels = np.stack([np.asarray(image.resize(size, Image.Resampling.BOX), np.float32) for image in (first, second)])
    detail = ndimage.maximum_filter(pixels, (1, 7, 7)) - ndimage.minimum_filter(pixels, (1, 7, 7))
    difference = np.abs(ndimage.gaussian_filter(pixels[0] - pixels[1], _BLUR))
    allowed = _SHIFTED_DETAIL * detail.max(axis=0) if first.size != second.size else _LOST_DETAIL * detail.min(axis=0)
    return bool((difference <= _NOISE + allowed).all())


def _grey(file: Location) -> Image.Image:
    return load_image(file).convert("L")
