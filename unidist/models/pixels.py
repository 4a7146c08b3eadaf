"""From an image to the network's input. Training, prediction and the ONNX file all take their size from `new_sides`."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad

from unidist.models.architecture import LONGEST_SIDE, Architecture


def new_sides(sides: Tensor, architecture: Architecture, share: float = 1) -> Tensor:
    """Scale an image so that its short side is `share * image_size`, unless the long side gets too long.

    `sides` and the result are (2,) whole numbers in float64. They are tensors so that `deploy` can trace this.
    """
    size = architecture.image_size
    if architecture.is_square:
        return torch.full_like(sides, size)
    if architecture.resolutions:
        typical, seen_at = torch.tensor(architecture.resolutions, dtype=torch.float64).unbind(1)
        side = (sides[0] * sides[1]).sqrt()
        scale = share * seen_at[(typical / side).log().abs().argmin()] / side
        return torch.maximum((sides * scale).round(), torch.ones_like(sides))
    limits = torch.tensor([share * size, LONGEST_SIDE * size], dtype=torch.float64)
    scale = (limits / torch.stack([sides.min(), sides.max()])).min()
    return torch.maximum((sides * scale).round(), torch.ones_like(sides))


def resized_size(size: tuple[int, int], architecture: Architecture, share: float = 1) -> tuple[int, int]:
    """Return `new_sides` of (width, height)."""
    width, height = new_sides(torch.tensor(size, dtype=torch.float64), architecture, share).tolist()
    return int(width), int(height)


def resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    return image.resize(size, Image.Resampling.BILINEAR)


def resized_pixels(image: Image.Image, architecture: Architecture, share: float = 1) -> tuple[Tensor, Tensor]:
    """Return the resized image as (3, H, W) bytes, and the (4,) factors that scale a box along with it."""
    width, height = resized_size(image.size, architecture, share)
    pixels = np.array(resized(image, (width, height)))
    return torch.from_numpy(pixels).permute(2, 0, 1), torch.tensor([width / image.width, height / image.height] * 2)


def padded_batch(images: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return (channels, h, w) tensors as one batch, and (images, H, W) flags that are False in the padding."""
    height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))

    def filled(image: Tensor) -> Tensor:
        return pad(image, (0, width - image.shape[-1], 0, height - image.shape[-2]))

    is_real = [filled(torch.ones_like(image[0], dtype=torch.bool)) for image in images]
    return torch.stack(list(map(filled, images))), torch.stack(is_real)
