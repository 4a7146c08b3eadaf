"""What a frozen backbone makes of an image, as a file that stands in for the image."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unidist.data.images.decoding import UndecodableError
from unidist.data.table import Arrays


class Features(NamedTuple):
    """An input in place of pixels. Its boxes are fractions of the image, and it cannot be augmented."""

    levels: list[Tensor]  # each (channels, h, w)


def features_arrays(levels: Sequence[Tensor]) -> Arrays:
    return {str(index): level.half().contiguous().cpu().numpy() for index, level in enumerate(levels)}


def decode_features(data: bytes, source: object) -> Features:
    with np.load(io.BytesIO(data)) as arrays:
        if not arrays:
            raise UndecodableError(f"{source}: the image behind this file cannot be decoded")
        return Features([torch.from_numpy(level).float() for level in arrays.values()])
