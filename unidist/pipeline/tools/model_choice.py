"""Which model `unidist init` suggests for some data on this machine, and why."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from unidist.data.dataset import ReadOptions, read_datasets
from unidist.data.settings import DataConfig
from unidist.data.table import Annotations
from unidist.pipeline.packages import missing_packages
from unidist.storage import locate
from unidist.training.settings import CPU_MODEL, GPU_MODEL

_CROWDED = 12  # objects in the median image
_SMALL = 0.1  # of an image's side: at 448 pixels, about one and a half cells of the backbone's grid


class ModelChoice(NamedTuple):
    model: str | None  # None for the Cascade R-CNN
    reason: str


def choose_model(datasets: Mapping[str, DataConfig]) -> ModelChoice:
    """Judge by each data set's annotations. Those that cannot be read are left for `unidist check` to report."""
    if _has_gpu():
        return ModelChoice(GPU_MODEL, "This machine has a GPU, so all of a trained real-time detector is fine-tuned.")
    # Validation splits are the quicker to read.
    samples = {
        name: DataConfig(val=config.train if "val" in config.holdouts else config.val)
        for name, config in datasets.items()
    }
    found, _ = read_datasets(samples, ReadOptions(images="none"))
    return suited_to_cpus(split for dataset in found for split in dataset.splits.values())


def suited_to_cpus(splits: Iterable[Annotations]) -> ModelChoice:
    """DETR has 100 queries on a coarse grid, so it does not suit crowds or small objects."""
    measured = [(_objects_per_image(split), _box_side(split)) for split in splits if len(split.boxes)]
    objects, side = np.median(measured, axis=0) if measured else (0, 1)
    cascade = "DETR is not made for {}, so no `model` is set, and a Cascade R-CNN is trained."
    if objects >= _CROWDED:
        return ModelChoice(None, f"A typical image has {objects:.0f} objects. " + cascade.format("crowded images"))
    if side < _SMALL:
        return ModelChoice(None, f"A typical object spans {side:.1%} of its image. " + cascade.format("small objects"))
    reason = "This machine has no GPU, and the objects are neither small nor crowded, so a trained DETR is fine-tuned."
    return ModelChoice(CPU_MODEL, reason)


def has_bfloat16_units() -> bool:
    return b"avx512_bf16" in (locate("/proc/cpuinfo").read_if_present() or b"")


def _objects_per_image(split: Annotations) -> float:
    return float(np.median(np.unique(split.boxes.image, return_counts=True)[1]))


def _box_side(split: Annotations) -> float:
    """Return the median box's side as a share of its image's, or 1 if no image's size is known."""
    image_areas = split.images.size.prod(axis=1, dtype=float) if split.in_pixels else np.ones(len(split.images))
    box_areas, image_areas = split.boxes.xywh[:, 2:].prod(axis=1), image_areas[split.boxes.image]
    is_known = image_areas > 0
    return float(np.sqrt(np.median(box_areas[is_known] / image_areas[is_known]))) if is_known.any() else 1


def _has_gpu() -> bool:
    if missing_packages(["torch"]):
        return False
    import torch

    return torch.cuda.is_available()
