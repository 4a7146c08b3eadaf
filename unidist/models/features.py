"""What a frozen backbone makes of an image, as a file that stands in for the image."""

import hashlib
import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unidist.data.images.decoding import UndecodableError
from unidist.data.table import Arrays


class Features(NamedTuple):
    """An input in place of pixels. Its boxes are fractions of the image, and it cannot be augmented further."""

    levels: list[Tensor]  # as `Model.encode` gave them, with floats in half precision


def weights_sha256(parts: Iterable[nn.Module]) -> str:
    """Return the checksum of a frozen backbone, by which models share its stored features."""
    checksum = hashlib.sha256()
    for part in parts:
        for tensor in part.state_dict().values():
            checksum.update(tensor.cpu().contiguous().numpy().tobytes())
    return checksum.hexdigest()


def features_arrays(levels: Sequence[Tensor]) -> Arrays:
    return {str(index): _compact(level) for index, level in enumerate(levels)}


def decode_features(data: bytes, source: object) -> Features:
    with np.load(io.BytesIO(data)) as arrays:
        if not arrays:
            raise UndecodableError(f"{source}: the image behind this file cannot be decoded")
        return Features([torch.from_numpy(level) for level in arrays.values()])


def _compact(level: Tensor) -> NDArray[Any]:
    return (level.half() if level.is_floating_point() else level).contiguous().cpu().numpy()
