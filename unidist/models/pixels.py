"""From an image to the network's input."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from unidist.data.masks import decoded

_LONGEST_SIDE = 5 / 3  # of `image_size`: 1333 for 800


def resized_size(size: tuple[int, int], image_size: int, share: float = 1) -> tuple[int, int]:
    """The short side gets a share of `image_size`, as far as the limit on the long side allows."""
    scale = min(share * image_size / min(size), _LONGEST_SIDE * image_size / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resized_pixels(picture: Image.Image, image_size: int, share: float = 1) -> tuple[Tensor, Tensor]:
    """Return (3, H, W) bytes, and the (4,) factors that take a box from the image onto them."""
    width, height = resized_size(picture.size, image_size, share)
    pixels = np.array(picture.resize((width, height), Image.Resampling.BILINEAR))
    return torch.from_numpy(pixels).permute(2, 0, 1), torch.tensor([width / picture.width, height / picture.height] * 2)


def resized_masks(masks: Sequence[bytes | None], size: tuple[int, int], pixels: Tensor) -> Tensor:
    """From run lengths to booleans on `pixels`; one at a time, since an image may have many megapixels."""
    whole = (torch.from_numpy(decoded([mask], *size))[None] for mask in masks)
    return torch.cat([interpolate(own, pixels.shape[1:], mode="nearest-exact")[0].bool() for own in whole])
