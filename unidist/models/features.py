"""What a frozen backbone makes of an image, as a file that stands in for the image."""

import io
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unidist.data.images.decoding import UndecodableError
from unidist.data.table import Arrays


def features_arrays(levels: Sequence[Tensor]) -> Arrays:
    return {str(index): level.half().contiguous().cpu().numpy() for index, level in enumerate(levels)}


def decode_features(data: bytes, source: object) -> list[Tensor]:
    with np.load(io.BytesIO(data)) as arrays:
        if not arrays:
            raise UndecodableError(f"{source}: the image behind this file cannot be decoded")
        return [torch.from_numpy(level).float() for level in arrays.values()]
