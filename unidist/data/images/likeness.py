"""A quick test of whether two whole images are nearly the same."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Signatures = NDArray[np.float32]  # one, or a row for each

_SIDE = 16
SIGNATURE_LENGTH = 2 * _SIDE * (_SIDE - 1) + 1


def signature(image: Image.Image) -> Signatures:
    """Return a unit vector whose product with that of a copy is near 1, even a brighter or watermarked one.

    It holds a thumbnail's edges: brightness itself would make all dark things on a white ground alike.
    """
    small = np.asarray(image.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR), np.float32)
    blank = np.ones(1, np.float32)  # the direction of an image without edges
    edges = np.concatenate([np.diff(small, axis=0).ravel(), np.diff(small, axis=1).ravel(), blank])
    return edges / np.linalg.norm(edges)
