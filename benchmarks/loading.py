"""How well the loader hides a store's latency, beside torch's DataLoader and Ray Data; and what a cache miss costs:

python -m benchmarks.loading FOLDER

The images are those of benchmarks.throughput, resized for the `full` preset. Latency is a pause before each read.
"""

import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from unittest import mock

import torch

from benchmarks.throughput import IMAGES, Case, make_job, write_data
from unidist.data.images.cache import ImageCache
from unidist.distributed import local
from unidist.storage.local import LocalLocation
from unidist.storage.s3 import S3Location
from unidist.training.examples import ExampleLoader
from unidist.training.loop import TrainingJob
from unidist.training.settings import TrainConfig

LATENCIES = (0, 0.03, 0.1, 0.2)
WARM_UP, TIMED, STEPS = 100, 500, range(50)
PROCESSES = 8  # for one GPU, as is usual
CACHED = (1000, 2_700_000)  # images. The second are 800 GB.


@dataclass(frozen=True)
class SlowLocation(LocalLocation):
    latency: float = 0

    def _read(self, limit: int | None, start: int) -> bytes:
        time.sleep(self.latency)
        return super()._read(limit, start)


def slowed(job: TrainingJob, latency: float) -> ExampleLoader:
    (dataset,) = job.sets
    split = replace(dataset.annotations, image_folder=SlowLocation(dataset.annotations.image_folder.path, latency))
    dataset = replace(dataset, targets=replace(dataset.targets, annotations=split))
    return ExampleLoader([dataset], job.classes, TrainConfig(preset="full").recipe(images=IMAGES))


def slots(loader: ExampleLoader) -> list[tuple[int, int]]:
    return [(step, slot) for step in STEPS for slot in chain(*loader.micro_batches(step))]


def ours(loader: ExampleLoader) -> Iterable[object]:
    return loader.stream(STEPS)


def data_loader(loader: ExampleLoader) -> Iterable[object]:
    def load(slot: list[int]) -> torch.Tensor:
        return loader.example(*slot).pixels

    return torch.utils.data.DataLoader(slots(loader), None, num_workers=PROCESSES, collate_fn=load)


def ray_data(loader: ExampleLoader) -> Iterator[object]:
    with local.running_ray(PROCESSES, 0):
        import ray

        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order, context.enable_progress_bars = True, False
        rows = [{"step": step, "slot": slot} for step, slot in slots(loader)]
        blocks = ray.data.from_items(rows, override_num_blocks=len(rows) // 4)
        yield from blocks.map(lambda row: {"pixels": loader.example(**row).pixels.numpy()}).iter_rows()


def images_a_second(load: Callable[[ExampleLoader], Iterable[object]], loader: ExampleLoader) -> float:
    arrivals = [time.perf_counter() for _ in islice(load(loader), WARM_UP + TIMED + 1)]
    return TIMED / (arrivals[-1] - arrivals[WARM_UP])


def seconds_of_a_miss(job: TrainingJob, cached: int) -> float:
    """The cache is full by its index, whose entries have no files."""
    split, size = job.sets[0].annotations, 300_000
    remote, folder = replace(split, image_folder=S3Location("/", "bucket")), split.image_folder
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, UNIDIST_CACHE=scratch),
        mock.patch.object(S3Location, "read", lambda file: (folder / file.name).read()),
    ):
        cache = ImageCache(cached * size)
        cache.read(remote, 0)
        with sqlite3.connect(Path(scratch, "images/cache.db")) as index:
            insert = "INSERT INTO Cache (key, raw, store_time, access_time, size, filename) VALUES (?, 1, ?, ?, ?, ?)"
            index.executemany(insert, ((f"{n:016x}", n, n, size, f"gone/{n}") for n in range(cached)))
        start = time.perf_counter()
        for row in range(1, IMAGES):
            cache.read(remote, row)
        return (time.perf_counter() - start) / (IMAGES - 1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    write_data(Path(sys.argv[1]))
    job = make_job(sys.argv[1], Case("cpu", "float32", 1, 16), sys.argv[1])
    for count in CACHED:
        print(f"a miss among {count:,} cached images: {1000 * seconds_of_a_miss(job, count):.2f} ms")
    for load in (ours, data_loader, ray_data):
        for latency in LATENCIES:
            rate = images_a_second(load, slowed(job, latency))
            print(f"{load.__name__}, at {1000 * latency:.0f} ms: {rate:.0f} images a second", flush=True)
