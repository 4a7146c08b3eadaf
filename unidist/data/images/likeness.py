"""Whether two files show the same image, though resized or compressed again."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unidist.data.table import Flags, Indices

Thumbnails = NDArray[np.uint8]  # one, or a row for each
Signatures = NDArray[np.float32]  # likewise

SIDE = 16
SIGNATURE_LENGTH = 2 * SIDE * (SIDE - 1) + 1

_LEAST_CONTRAST = 8  # grey levels. Blank images are all alike, and give nothing away.
_CANDIDATES = 8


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


class CopyFinder:
    """Finds copies among millions of images. No part of a copy differs, so two frames of one camera are not copies."""

    def __init__(self, thumbnails: Thumbnails) -> None:
        from scipy.spatial import KDTree

        self.rows = np.flatnonzero(np.ptp(thumbnails, axis=1) >= _LEAST_CONTRAST)
        self._thumbnails = thumbnails
        coarse = thumbnails.reshape(-1, 4, SIDE // 4, 4, SIDE // 4).mean(axis=(2, 4)).reshape(-1, 16)
        self._tree = KDTree(coarse[self.rows])

    def copies_of(self, others: "CopyFinder") -> Indices:
        """Return, for each of the others' images, the row of a copy among ours, or -1."""
        found = np.full(len(others._thumbnails), -1)
        if not len(self.rows) or not len(others.rows):
            return found
        nearest = self._tree.query(others._tree.data, _CANDIDATES, distance_upper_bound=8, workers=-1)[1]
        for candidates in nearest.T:
            open_rows = np.flatnonzero((candidates < len(self.rows)) & (found[others.rows] < 0))
            theirs, ours = others.rows[open_rows], self.rows[candidates[open_rows]]
            same = _are_copies(others._thumbnails[theirs], self._thumbnails[ours])
            found[theirs[same]] = ours[same]
        return found


def _are_copies(first: Thumbnails, second: Thumbnails) -> Flags:
    difference = (np.maximum(first, second) - np.minimum(first, second)).max(axis=1, initial=0)
    return difference <= 1.5 + np.ptp(first, axis=1) / 64
