"""Images that a program holds as arrays or tensors."""

from typing import Any

import numpy as np
from PIL import Image

from unidist.errors import InputError

_CHANNELS = (1, 3, 4)


def image_from_array(array: Any) -> Image.Image:
    """Return an RGB image. Its channels may come first or last; values are bytes, or floats from 0 to 1."""
    is_tensor = hasattr(array, "detach")
    if is_tensor:
        array = array.detach().cpu()
        array = (array.float() if array.is_floating_point() else array).numpy()
    pixels = np.atleast_3d(array)
    if (
        array.ndim not in (2, 3)
        or not array.size
        or (pixels.shape[0] not in _CHANNELS and pixels.shape[2] not in _CHANNELS)
    ):
        raise InputError(f"An image should have the shape (height, width, 3) or (3, height, width), not {array.shape}.")
    if array.ndim == 3 and pixels.shape[0] in _CHANNELS and (is_tensor or pixels.shape[2] not in _CHANNELS):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype.kind not in "uif" or not 0 <= pixels.min() <= pixels.max() <= 255:
        raise InputError("An image's values should run from 0 to 255, or as floats to 1. Do not normalise it.")
    if pixels.dtype.kind == "f":
        pixels = (pixels * 255 if pixels.max() <= 1 else pixels).round()
    return Image.fromarray(np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3)).astype(np.uint8, order="C"))
