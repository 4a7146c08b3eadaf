"""The stages that run a model over a split, a shard of images at a time, on Ray actors."""

from collections.abc import Iterator, Sequence
from dataclasses import fields

import numpy as np

from unidist.data.results.files import MaskResults, results_bytes
from unidist.data.table import Annotations, Arrays, Detections, joined_arrays, renumbered
from unidist.labelspace.settings import UnifyConfig
from unidist.models.tasks import Detect, Task, unpacked_masks
from unidist.parallel import in_batches
from unidist.pipeline.results import PREDICTIONS
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.features import as_seen_by
from unidist.pipeline.stages.models import ModelStage
from unidist.pipeline.stages.shards import shard_name, write_shards
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import Stage, without_defaults

_FAINT = 0.05


def predict_split(workspace: Workspace, data: CheckedData, model: ModelStage, split: Annotations, task: Task) -> Stage:
    """Return the stage that holds `task`'s arrays for the images of one of `data`'s splits."""
    stage = workspace.stage(
        "predict",
        version=1,
        model=model.stage.digest,
        split=split.title,  # Two splits of numbered, uncompressed frames can differ in nothing else.
        pictures=split.images_digest(),
        task={type(task).__name__: without_defaults(task)},
        precision=workspace.precision if model.has_frozen_backbone else None,
    )
    if stage.done:
        return stage
    from unidist.models.prediction import PredictionJob, predict

    seen = as_seen_by(workspace, model, split)
    shards = {shard_name(rows[0]): [(row, *seen.image_file(row)) for row in rows] for rows in _shard_rows(split)}
    job = PredictionJob(model.stage.verified(), "cuda" if workspace.on_gpu else "cpu", task)
    # One number of actors for all splits keeps them warm from one to the next.
    scored = (split, *data.splits("val").values(), *data.splits("test").values())
    actors = min(workspace.worker_count, max(len(_shard_rows(other)) for other in scored))
    mapper = workspace.cluster.actors(actors, gpu=workspace.on_gpu)
    write_shards(stage, shards, mapper, predict, job, f"Running the {model.name} model on {split.title}")
    return stage


def predict_all_classes(
    workspace: Workspace, data: CheckedData, model: ModelStage, split: Annotations, config: UnifyConfig
) -> Stage:
    """Return the stage with every class's detections on a split, as merge costs need them."""
    task = Detect(list(range(len(model.space.classes))), config.score_floor, None, config.masks and split.has_masks)
    return predict_split(workspace, data, model, split, task)


def all_detections(workspace: Workspace, data: CheckedData, model: ModelStage, split: Annotations) -> Detections:
    """Return a model's detections on a split, of all its classes, without the faintest."""
    task = Detect(list(range(len(model.space.classes))), _FAINT)
    return read_detections(predict_split(workspace, data, model, split, task))


def result_file_name(head: str, dataset: str) -> str:
    return f"{PREDICTIONS}/{head}_on_{dataset}.json"


def result_files(
    workspace: Workspace, data: CheckedData, partitioned: ModelStage, config: UnifyConfig
) -> Iterator[tuple[str, bytes]]:
    """Yield each head's detections on each validation set as a COCO result file, with the original ids."""
    for name, split in data.splits("val").items():
        detections = read_detections(predict_all_classes(workspace, data, partitioned, split, config))
        for head in data.datasets:
            position_in_head = np.full(len(data.labels), -1)
            position_in_head[partitioned.space.class_ids(head.labels)] = range(len(head.labels))
            of_head = renumbered(detections, "label", position_in_head)
            yield result_file_name(head.name, name), results_bytes(of_head, split, head.labels)


def read_detections(stage: Stage) -> Detections:
    return _as_detections(joined_arrays(stage.read_shards()))


def read_image_detections(stage: Stage, image: int) -> Detections:
    """Return one image's detections, reading only its shard."""
    shard = max(name for name in stage.files if name <= shard_name(image))
    detections = _as_detections(stage.read_arrays(shard))
    return detections.take(np.flatnonzero(detections.image == image))


def read_masks(stage: Stage) -> MaskResults:
    """Return the mask of each row of `read_detections`."""
    masks = unpacked_masks(stage.read_shards())
    return MaskResults(stage.folder, masks, np.arange(len(masks)))


def _shard_rows(split: Annotations) -> list[Sequence[int]]:
    count = len(split.images)
    return in_batches(range(count), min(4 + count // 16, 256))


def _as_detections(arrays: Arrays) -> Detections:
    return Detections(*(arrays[field.name] for field in fields(Detections)))
