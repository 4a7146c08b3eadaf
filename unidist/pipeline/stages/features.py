"""The stage that runs a frozen backbone over a split, once for all trainings and predictions."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from unidist.data.table import Annotations
from unidist.models import FEATURES_SUFFIX
from unidist.pipeline.stages.models import ModelStage
from unidist.pipeline.stages.shards import write_shards
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import without_defaults


def as_seen_by(workspace: Workspace, model: ModelStage, split: Annotations) -> Annotations:
    """Return the split with files of features in place of its images, if the model's backbone is frozen."""
    if not model.has_frozen_backbone:
        return split
    stage = workspace.stage(
        "features",
        version=1,
        backbone=model.config.backbone_sha256,
        architecture=without_defaults(model.config.architecture),
        precision=workspace.precision,
        split=split.title,
        images=split.images_digest(),
    )
    names = [f"{row:08d}{FEATURES_SUFFIX}" for row in range(len(split.images))]
    if not stage.done:
        from unidist.models.prediction import PredictionJob, encode

        shards = {name: [(row, *split.image_file(row))] for row, name in enumerate(names)}
        job = PredictionJob(model.stage.verified(), "cuda" if workspace.on_gpu else "cpu", None, workspace.precision)
        mapper = workspace.cluster.actors(workspace.worker_count, gpu=workspace.on_gpu)
        write_shards(stage, shards, mapper, encode, job, f"Encoding {split.title}")
    sizes = stage.folder.files()
    images = replace(split.images, file=pa.array(names), bytes=np.array([sizes[name] for name in names]))
    return replace(split, images=images, image_folder=stage.folder)
