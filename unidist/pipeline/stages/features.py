"""The stage that runs a frozen backbone over a split, once for all trainings and predictions."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from unidist.console import log
from unidist.data.table import Annotations
from unidist.models import FEATURES_SUFFIX
from unidist.pipeline.stages.models import ModelStage
from unidist.pipeline.stages.shards import write_shards
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import without_defaults

MOST_GIGABYTES = 20  # of a split
_IMAGES_TO_MEASURE = 100


def as_seen_by(workspace: Workspace, model: ModelStage, split: Annotations, second_view: float = 0) -> Annotations:
    """Return the split with files of features in place of its images, if the backbone is frozen and they fit.

    With the scale of a `second_view`, they are those of the mirrored images. The boxes stay as they are.
    """
    if not model.has_frozen_backbone:
        return split
    if (gigabytes := _gigabytes(model, split)) > MOST_GIGABYTES:
        log.info("The features of %s would take %.0f GB, so they are not kept.", split.title, gigabytes)
        return split
    stage = workspace.stage(
        "features",
        version=1,
        backbone=model.config.backbone_sha256,
        architecture=without_defaults(model.config.architecture),
        precision=workspace.precision,
        split=split.title,
        images=split.images_digest(),
        second_view=second_view or None,
    )
    names = [f"{row:08d}{FEATURES_SUFFIX}" for row in range(len(split.images))]
    if not stage.done:
        from unidist.models.prediction import PredictionJob, encode

        shards = {name: [(row, *split.image_file(row))] for row, name in enumerate(names)}
        device = "cuda" if workspace.on_gpu else "cpu"
        job = PredictionJob(model.stage.verified(), device, None, workspace.precision, second_view)
        mapper = workspace.cluster.actors(workspace.worker_count, gpu=workspace.on_gpu)
        write_shards(stage, shards, mapper, encode, job, f"Encoding {split.title}{', mirrored' if second_view else ''}")
    sizes = stage.folder.files()
    images = replace(split.images, file=pa.array(names), bytes=np.array([sizes[name] for name in names]))
    return replace(split, images=images, image_folder=stage.folder)


def _gigabytes(model: ModelStage, split: Annotations) -> float:
    if not (bytes_per_pixel := model.config.feature_bytes_per_pixel):
        return 0
    from unidist.models.pixels import resized_size

    sizes = split.sample(_IMAGES_TO_MEASURE).images.size.clip(min=1).tolist()
    pixels = np.mean([np.prod(resized_size(size, model.config.architecture)) for size in sizes])
    return float(len(split.images) * pixels * bytes_per_pixel / 1e9)
