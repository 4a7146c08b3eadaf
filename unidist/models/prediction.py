"""Running a saved model over images."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unidist.console import log
from unidist.data.images.decoding import UndecodableError, load_image
from unidist.data.table import Arrays, Indices
from unidist.models import FEATURES_SUFFIX
from unidist.models.features import decode_features, features_arrays
from unidist.models.pixels import resized_pixels
from unidist.models.protocol import Model, Prediction
from unidist.models.saved import load_model
from unidist.models.tasks import Output, Task
from unidist.parallel import read_ahead
from unidist.storage import Location

Source = tuple[int, Location, tuple[int, int]]  # an image's row, its file or that of its features, and its size
Shard = Sequence[Source]

_GPU_BATCH = 8


@dataclass(frozen=True)
class PredictionJob:
    model: Location
    device: str
    task: Task | None = None
    precision: str = "float32"  # in which to `encode`
    second_view: float = 0  # If not 0, `encode` mirrors the image and scales it by this, for training.


def predict(job: PredictionJob, shard: Shard) -> Arrays:
    """Do the job's task on a shard. The model stays loaded for the next shard."""
    assert job.task is not None
    return job.task(outputs(_loaded(job.model, job.device), shard))


def encode(job: PredictionJob, shard: Shard) -> Arrays:
    """Return the frozen backbone's features of a shard's one image; none if that cannot be decoded."""
    ((_, file, size),) = shard
    model = _loaded(job.model, job.device)
    try:
        pixels, _ = resized_pixels(load_image(file, size), model.architecture, job.second_view or 1)
    except UndecodableError as error:
        log.warning("%s, and is skipped.", error)
        return {}
    with torch.autocast(job.device, getattr(torch, job.precision), enabled=job.precision != "float32"):
        return features_arrays(model.encode_to_train(pixels.flip(2)) if job.second_view else model.encode(pixels))


def outputs(model: Model, shard: Shard) -> Iterator[Output]:
    """Yield each image's raw output, while threads read the next ones."""
    for kind, run in groupby(read_ahead(_read, shard), lambda read: type(read[1])):
        if issubclass(kind, Image.Image):
            yield from image_outputs(model, ((row, image) for (row, _, _), image in run))
            continue
        for (row, _, size), features in run:
            if features is None:
                no_logits = np.zeros((0, model.architecture.stages, model.classes), np.float32)
                yield Output(row, np.zeros((0, 4), np.float32), no_logits, lambda _: [])
            else:
                yield _output(model, row, model.predict_encoded(features.levels), 1 / torch.tensor(size * 2), size)


def image_outputs(model: Model, images: Iterable[tuple[int, Image.Image]]) -> Iterator[Output]:
    """Yield the raw output for each numbered image.

    A batch holds images that follow each other and have one size, since padding would change their results. On CPUs
    a batch is no quicker, so each image goes alone.
    """
    batch_size = 1 if model.mean.device.type == "cpu" else _GPU_BATCH
    resized = ((row, image.size, *resized_pixels(image, model.architecture)) for row, image in images)
    for _, run in groupby(resized, lambda entry: entry[2].shape):
        while batch := list(islice(run, batch_size)):
            predictions = model.predict([pixels for _, _, pixels, _ in batch])
            for (row, size, _, scale), prediction in zip(batch, predictions, strict=True):
                yield _output(model, row, prediction, scale, size)


def _read(source: Source) -> tuple[Source, Any]:
    """Return the source with its image or its features, or with None if it cannot be decoded."""
    _, file, size = source
    try:
        return source, decode_features(file.read(), file) if file.suffix == FEATURES_SUFFIX else load_image(file, size)
    except UndecodableError as error:
        log.warning("%s, and gets no detections.", error)
        return source, None


def _output(model: Model, row: int, prediction: Prediction, scale: Tensor, size: tuple[int, int]) -> Output:
    """Scale a prediction's boxes back to the pixels of an image of `size`."""
    corners = prediction.corners / scale.to(prediction.corners.device, non_blocking=True)
    xywh = corners.cpu().numpy().copy()
    xywh[:, 2:] -= xywh[:, :2]

    def masks(regions: Indices) -> list[bytes]:
        if not len(regions):
            return []
        distinct, positions = np.unique(regions, return_inverse=True)  # A region has one mask for all classes.
        chosen = torch.from_numpy(distinct).to(corners.device)
        found = model.masks(prediction, chosen, corners[chosen], size)
        return [found[position] for position in positions]

    return Output(row, xywh, prediction.logits.cpu().numpy(), masks)


def forget_model() -> None:
    """Let go of the model that stays loaded from one shard to the next."""
    _loaded.cache_clear()


@lru_cache(maxsize=1)
def _loaded(model: Location, device: str) -> Model:
    return load_model(model).to(device).eval()
