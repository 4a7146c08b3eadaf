"""From an image to the network's input."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from unidist.data.masks import decoded
from unidist.models.architecture import LONGEST_SIDE, Architecture


def resized_size(size: tuple[int, int], architecture: Architecture, share: float = 1) -> tuple[int, int]:
    """Scale (width, height) so that the short side is `share * image_size`, unless the long side gets too long."""
    image_size = architecture.image_size
    if architecture.is_square:
        return image_size, image_size
    scale = min(share * image_size / min(size), LONGEST_SIDE * image_size / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resized_pixels(image: Image.Image, architecture: Architecture, share: float = 1) -> tuple[Tensor, Tensor]:
    """Return the resized image as (3, H, W) bytes, and the (4,) factors that scale a box along with it."""
    width, height = resized_size(image.size, architecture, share)
    pixels = np.array(image.resize((width, height), Image.Resampling.BILINEAR))
    return torch.from_numpy(pixels).permute(2, 0, 1), torch.tensor([width / image.width, height / image.height] * 2)


def resized_masks(masks: Sequence[bytes | None], size: tuple[int, int], pixels: Tensor) -> Tensor:
    """Decode the run-length masks of an image of `size` into (n, H, W) booleans that match its resized `pixels`."""
    resized = []
    for mask in masks:  # one at a time, since an image may have many megapixels
        full_size = torch.from_numpy(decoded([mask], *size))[None]
        resized.append(interpolate(full_size, pixels.shape[1:], mode="nearest-exact")[0].bool())
    return torch.cat(resized)
