"""The stages that run a model over a split, a shard of images at a time, on Ray actors."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from unidist.data.results.files import MaskResults, results_bytes
from unidist.data.table import Annotations, Arrays, Detections, joined_arrays, renumbered
from unidist.models.tasks import Detect, Task, unpacked_masks
from unidist.parallel import in_batches
from unidist.pipeline.models import Model
from unidist.pipeline.run import Run
from unidist.pipeline.shards import read_shards, write_shards
from unidist.state.stage import Stage
from unidist.storage import Location

RESULTS = "predictions"


def predict_every_head(run: Run, model: Model) -> dict[str, Stage]:
    """Every class's detections on every validation set."""
    columns, config = list(range(len(model.space.classes))), run.config.unify
    return {
        dataset: prediction_stage(
            run, model, split, Detect(columns, config.score_floor, None, config.masks and split.has_masks)
        )
        for dataset, split in run.splits("val").items()
    }


def publish_results(run: Run, partitioned: Model) -> Location:
    """Write each head's detections on each validation set as a COCO result file, with the original ids."""
    for dataset, stage in predict_every_head(run, partitioned).items():
        found = read_detections(stage)
        for head in run.datasets:
            target = np.full(len(run.labels), -1)
            target[partitioned.space.class_ids(head.labels)] = range(len(head.labels))
            own = renumbered(found, "label", target)
            data = results_bytes(own, run.splits("val")[dataset], head.labels)
            run.publish(f"{RESULTS}/{head.name}_on_{dataset}.json", data)
    return run.config.output / RESULTS


def prediction_stage(run: Run, model: Model, split: Annotations, task: Task) -> Stage:
    stage = run.stage(
        "predict",
        version=1,
        model=model.stage.digest,
        split=split.title,  # Two splits of numbered, uncompressed frames can differ in nothing else.
        pictures=split.images_digest(),
        task={type(task).__name__: task},
    )
    if stage.done:
        return stage
    from unidist.models.prediction import PredictionJob, predict

    shards = {name: [(row, *split.image_file(row)) for row in rows] for name, rows in _shards(split).items()}
    request = PredictionJob(model.stage.verified(), "cuda" if run.on_gpu else "cpu", task)
    # One number for all splits keeps the same actors warm from one to the next.
    most_shards = max(len(_shards(own)) for own in (split, *run.splits("val").values(), *run.splits("test").values()))
    mapper = run.cluster.actors(min(run.workers, most_shards), gpu=run.on_gpu)
    write_shards(stage, shards, mapper, predict, request, f"Running the {model.stage.name} model on {split.title}")
    return stage


def _shards(split: Annotations) -> dict[str, Sequence[int]]:
    count = len(split.images)
    return {_shard_name(rows[0]): rows for rows in in_batches(range(count), min(4 + count // 16, 256))}


def _shard_name(first_image: int) -> str:
    return f"{first_image:08d}.npz"


def read_detections(stage: Stage) -> Detections:
    return _detections(joined_arrays(read_shards(stage)))


def read_shard_of(stage: Stage, image: int) -> Detections:
    """The detections of the shard that holds an image."""
    return _detections(stage.read_arrays(max(name for name in stage.files if name <= _shard_name(image))))


def _detections(arrays: Arrays) -> Detections:
    return Detections(*(arrays[field.name] for field in fields(Detections)))


def read_masks(stage: Stage) -> MaskResults:
    """Those of `read_detections`."""
    masks = unpacked_masks(read_shards(stage))
    return MaskResults(stage.folder, masks, np.arange(len(masks)))
