"""What grows with a job: the driver's memory and time, a checkpoint's stall, and requests to S3.

python cluster/local.py python -m benchmarks.scale FOLDER s3://unidist/scale

FOLDER is that of benchmarks.reading, whose file has 1.5 million images and 10 million boxes.
"""

import resource
import sys
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import torch

from benchmarks import reading, throughput
from unidist.data.checks.duplicates import settle_duplicates
from unidist.data.checks.problems import Problems
from unidist.data.dataset import ReadOptions, read_datasets
from unidist.data.settings import DatasetConfig
from unidist.data.targets import Targets
from unidist.models.cascade_rcnn.model import CascadeRCNN
from unidist.storage import locate, s3
from unidist.training.checkpoints import Checkpoints
from unidist.training.examples import ExampleLoader, Loading, TrainingSet
from unidist.training.settings import TrainConfig
from unidist.training.state import State

CLASSES, VALIDATION_IMAGES = 945, 70_000


@contextmanager
def timed(title: str):
    start = time.perf_counter()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{title}: {time.perf_counter() - start:.2f} s; the process has peaked at {peak:.2f} GB", flush=True)


def driver(folder: Path) -> None:
    """Time what a driver does with a training split before its first step. The thumbnails are generated."""
    if not (folder / "boxes.json").exists():
        sys.exit("Run benchmarks.reading first.")
    config = DatasetConfig.model_validate({"train": {"annotations": "boxes.json"}}, context=locate(folder))
    with timed("reading"):
        (dataset,), _ = read_datasets({"set": config}, ReadOptions())
    split = dataset.splits["train"]
    random = np.random.default_rng(0)
    coarse = random.normal(0, 25, (len(split.images), 4, 4)).cumsum(axis=1).astype(np.float32) + 128
    thumbnails = coarse.clip(0, 255).astype(np.uint8).repeat(4, axis=1).repeat(4, axis=2).reshape(-1, 256)
    split = replace(split, image_folder=locate(folder), images=replace(split.images, thumbnail=thumbnails))
    splits = {("set", "train"): split, ("set", "val"): split.of_images(np.arange(VALIDATION_IMAGES))}
    with timed("looking for duplicates"):
        split = settle_duplicates(splits, "warn", {"set": {"val": Problems(split.source)}})["set", "train"]
    with timed("fingerprints"):
        split.boxes_digest()
        split.images_digest()
    with timed("sorting for the workers"):
        training_set = TrainingSet.of(Targets.of(split, range(reading.CLASSES)), class_aware=True)
    columns = [
        *vars(training_set.annotations.boxes).values(),
        *vars(training_set.annotations.images).values(),
        training_set.first_box,
        training_set.weights,
    ]
    print(f"each node gets {sum(column.nbytes for column in columns) / 1e9:.2f} GB")


def checkpoint(prefix: str) -> None:
    recipe = TrainConfig(preset="full", schedule="8x", backbone="resnet50").recipe(images=1)
    state = State(CascadeRCNN(recipe.architecture, CLASSES), recipe, 3)
    with timed("a checkpoint's stall"):
        tensors = state.tensors()
    with timed(f"writing its {sum(tensor.nbytes for tensor in tensors.values()) / 1e6:.0f} MB, beside the training"):
        Checkpoints(locate(prefix) / "checkpoints").save(1, tensors)


def requests(prefix: str) -> None:
    counts = Counter()
    s3._client().meta.events.register("before-call.s3", lambda model, **_: counts.update([model.name]))
    with TemporaryDirectory() as scratch, mock.patch.dict("os.environ", UNIDIST_CACHE=scratch):
        throughput.write_data(data := Path(scratch, "data"))
        for file in data.iterdir():
            (locate(prefix) / "data" / file.name).write(file.read_bytes())
        counts.clear()
        job = throughput.make_job(f"{prefix}/data", 8, scratch)
        print(f"checking {throughput.IMAGES} images: {dict(counts)}")
        for title, room in (("without a cache", 0), ("with room for all", 10**9)):
            counts.clear()
            examples = ExampleLoader(job.sets, job.classes, job.recipe, Loading(cache_bytes=room))
            drawn = sum(1 for _ in examples.stream((step, slot) for step in range(125) for slot in range(8)))
            print(f"drawing {drawn} of them {title}: {dict(counts)}")
    counts.clear()
    Checkpoints(locate(prefix) / "checkpoints").save(2, {"weights": torch.zeros(1)})
    print(f"a checkpoint: {dict(counts)}")


if __name__ == "__main__":
    driver(Path(sys.argv[1]))
    checkpoint(sys.argv[2])
    requests(sys.argv[2])
