"""What can be asked of a model's raw output on a shard of images. These are plain data, and need no torch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unidist.data.table import Arrays, Detections, Floats, Indices, joined_arrays
from unidist.scoring import NMS_IOU

SCORED_FLOOR, SCORED_PER_IMAGE = 1e-4, 300  # as in the paper's evaluation


class Output(NamedTuple):
    """The model's answer for one image, before any threshold or NMS."""

    image: int
    xywh: NDArray[np.float32]  # (R, 4), in the image's pixels
    logits: NDArray[np.float32]  # (R, stages, C)
    masks: Callable[[Indices], list[bytes]] | None = None  # of some regions, as COCO's compressed run lengths


def _packed(output: Output, regions: Indices, prefix: str = "") -> Arrays:
    assert output.masks is not None
    masks = output.masks(regions)
    lengths = np.array([len(mask) for mask in masks], np.int64)
    return {f"{prefix}mask_text": np.frombuffer(b"".join(masks), np.uint8), f"{prefix}mask_length": lengths}


def unpacked_masks(shards: Sequence[Arrays], prefix: str = "") -> pa.Array:
    text, lengths = (np.concatenate([own[f"{prefix}mask_{name}"] for own in shards]) for name in ("text", "length"))
    starts = np.concatenate([[0], np.cumsum(lengths)])
    return pa.Array.from_buffers(pa.large_binary(), len(lengths), [None, pa.py_buffer(starts), pa.py_buffer(text)])


def _sigmoid(logits: NDArray[np.float32]) -> Floats:
    """In double precision: in single, confident scores tie at 1."""
    return 1 / (1 + np.exp(-logits.astype(np.float64).clip(-700, 700)))


@dataclass(frozen=True)
class Detect:
    """The columns of `Detections`. A score is the mean over stages of the sigmoid; NMS is by class."""

    columns: list[int]  # a detection's label is a position in this list
    score_floor: float
    most_per_image: int | None = None
    masks: bool = False  # for `unpacked_masks`

    def __call__(self, outputs: Iterable[Output]) -> Arrays:
        return joined_arrays([self._detect(output) for output in outputs])

    def _detect(self, output: Output) -> Arrays:
        from unidist.scoring.kernels import survives_nms

        image, xywh, logits, _ = output
        scores = _sigmoid(logits[:, :, self.columns]).mean(axis=1)
        region, label = np.nonzero(scores > self.score_floor)
        found = Detections(
            np.full(len(region), image, np.int32),
            label.astype(np.int32),
            xywh[region].astype(np.float64),
            scores[region, label],
        )
        order = np.argsort(-found.score, kind="stable")
        kept = order[survives_nms(found.label[order], found.xywh[order], NMS_IOU)][: self.most_per_image]
        return vars(found.take(kept)) | (_packed(output, region[kept]) if self.masks else {})


@dataclass(frozen=True)
class GatherLogits:
    """For each component k: `k/image`, `k/xywh` and `k/logits`, (boxes, stages, members).

    Only boxes at which some member passes the floor in some stage are kept. That loses nothing:
    a mean of logits, and a mean of their sigmoids, can pass only where one of its terms does.
    """

    components: dict[int, Sequence[int]]  # sets of columns, by number
    score_floor: float
    masks: bool = False  # for `unpacked_masks`, with the prefix `k/`

    def __call__(self, outputs: Iterable[Output]) -> Arrays:
        columns: dict[str, list[NDArray[Any]]] = {}
        for output in outputs:
            image, xywh, logits, _ = output
            passes = _sigmoid(logits.max(axis=1)) > self.score_floor
            for number, members in self.components.items():
                kept = np.flatnonzero(passes[:, members].any(axis=1))
                columns.setdefault(f"{number}/image", []).append(np.full(len(kept), image, np.int32))
                columns.setdefault(f"{number}/xywh", []).append(xywh[kept])
                columns.setdefault(f"{number}/logits", []).append(logits[kept].take(members, axis=2))
                for name, array in _packed(output, kept, f"{number}/").items() if self.masks else ():
                    columns.setdefault(name, []).append(array)
        return {name: np.concatenate(parts) for name, parts in columns.items()}


@dataclass(frozen=True)
class LogitProducts:
    """For the distortion cost: `products`, (C, C), summed over `count` stages of boxes that pass the floor."""

    score_floor: float

    def __call__(self, outputs: Iterable[Output]) -> Arrays:
        products, count = np.zeros(()), 0
        for _, _, logits, _ in outputs:
            objects = logits[_sigmoid(logits.max(axis=(1, 2))) > self.score_floor]
            rows = objects.reshape(-1, logits.shape[2]).astype(np.float64)
            products, count = products + rows.T @ rows, count + len(rows)
        return {"products": products, "count": np.array(count)}


Task = Detect | GatherLogits | LogitProducts
