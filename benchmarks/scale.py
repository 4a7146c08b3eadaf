"""What grows with a job: a checkpoint's stall, and requests to S3.

python cluster/local.py python -m benchmarks.scale s3://unidist/scale
"""

import resource
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import torch

from benchmarks import throughput
from unidist.models.cascade_rcnn.model import CascadeRCNN
from unidist.storage import locate, s3
from unidist.training.checkpoints import Checkpoints
from unidist.training.examples import ExampleLoader, Loading
from unidist.training.settings import TrainConfig
from unidist.training.state import State

CLASSES = 945


@contextmanager
def timed(title: str):
    start = time.perf_counter()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{title}: {time.perf_counter() - start:.2f} s; the process has peaked at {peak:.2f} GB", flush=True)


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
        job = throughput.make_job(f"{prefix}/data", throughput.Case("cpu", "float32", 1, 8), scratch)
        print(f"checking {throughput.IMAGES} images: {dict(counts)}")
        for title, room in (("without a cache", 0), ("with room for all", 10**9)):
            counts.clear()
            examples = ExampleLoader(job.sets, job.classes, job.recipe, Loading(cache_bytes=room))
            drawn = sum(1 for _ in examples.stream(range(125)))
            print(f"drawing {drawn} of them {title}: {dict(counts)}")
    counts.clear()
    Checkpoints(locate(prefix) / "checkpoints").save(2, {"weights": torch.zeros(1)})
    print(f"a checkpoint: {dict(counts)}")


if __name__ == "__main__":
    checkpoint(sys.argv[1])
    requests(sys.argv[1])
