"""Running a saved model over a shard of images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from PIL import Image

from unidist.console import log
from unidist.data.images.decoding import UndecodableError, load_image
from unidist.data.table import Arrays, Indices
from unidist.models.cascade_rcnn.heads import STAGES
from unidist.models.cascade_rcnn.masks import pasted
from unidist.models.cascade_rcnn.model import CascadeRCNN
from unidist.models.pixels import resized_pixels
from unidist.models.saved import load_model
from unidist.models.tasks import Output, Task
from unidist.storage import Location

Shard = Sequence[tuple[int, Location, tuple[int, int]]]  # each image's row, file and annotated size


@dataclass(frozen=True)
class PredictionJob:
    model: Location
    device: str
    task: Task


def predict(job: PredictionJob, shard: Shard) -> Arrays:
    """Do the job's task on a shard. The model stays loaded for the next shard."""
    return job.task(outputs(_loaded(job.model, job.device), shard))


def outputs(model: CascadeRCNN, shard: Shard) -> Iterator[Output]:
    """Yield each image's raw output. Images are not batched, so results do not depend on how they were sharded."""
    for row, file, size in shard:
        try:
            image = load_image(file, size)
        except UndecodableError as error:
            log.warning("%s, and gets no detections.", error)
            no_logits = np.zeros((0, len(STAGES), model.roi_heads.num_classes), np.float32)
            yield Output(row, np.zeros((0, 4), np.float32), no_logits, lambda _: [])
        else:
            yield output_for(model, row, image)


def output_for(model: CascadeRCNN, row: int, image: Image.Image) -> Output:
    """Run the model on one image, and scale the boxes back to the image's pixels."""
    pixels, scale = resized_pixels(image, model.architecture.image_size)
    prediction = model.predict(pixels)
    corners = prediction.corners / scale.to(prediction.corners.device)
    xywh = corners.cpu().numpy().copy()
    xywh[:, 2:] -= xywh[:, :2]

    def masks(regions: Indices) -> list[bytes]:
        if not len(regions):
            return []
        distinct, positions = np.unique(regions, return_inverse=True)  # A region has one mask for all classes.
        chosen = torch.from_numpy(distinct).to(corners.device)
        found = pasted(model.mask_logits(prediction, chosen), corners[chosen], image.size)
        return [found[position] for position in positions]

    return Output(row, xywh, prediction.logits.cpu().numpy(), masks)


@lru_cache(maxsize=1)
def _loaded(model: Location, device: str) -> CascadeRCNN:
    return load_model(model).to(device).eval()
