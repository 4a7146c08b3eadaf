"""Images a second in each family's default training on one GPU, and the share of time for which that is busy:

python -m benchmarks.gpu FOLDER MODEL... [--micro-batch N...]

A MODEL is `dense`, `detr`, `rt_detr_v2` or `cascade_rcnn`. The networks have their published sizes and random weights,
and compute in bfloat16. The images are those of benchmarks/throughput.py, which has a peer for the Cascade R-CNN.
"""

import argparse
import subprocess
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.throughput import IMAGES, scenes, write_data
from unidist.demo.scenes import THINGS
from unidist.models.dense.loading import initial_dense
from unidist.models.detr.loading import pretrained_detr
from unidist.models.protocol import Model
from unidist.models.saved import save_model
from unidist.storage import locate
from unidist.training.loop import TrainingJob, train
from unidist.training.settings import TrainConfig

WARM_UP_STEPS, TIMED_STEPS = 30, 30
UTILISATION = "nvidia-smi --id=0 --query-gpu=utilization.gpu --format=csv,noheader,nounits --loop-ms=100"


def first_model(name: str, folder: Path) -> Model:
    if name == "dense":
        config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
        transformers.Dinov2Model(config).save_pretrained(folder)
        transformers.BitImageProcessor().save_pretrained(folder)
        return initial_dense(TrainConfig(family="dense", preset="full").new_architecture(), str(folder), None)
    backbone = {"backbone_config": transformers.ResNetConfig()} if name == "detr" else {}
    config = transformers.AutoConfig.for_model(name, **backbone)
    transformers.AutoModelForObjectDetection.from_config(config).save_pretrained(folder)
    (transformers.DetrImageProcessor if name == "detr" else transformers.RTDetrImageProcessor)().save_pretrained(folder)
    return pretrained_detr(str(folder), None, "all")


def make_job(name: str, images: Path, folder: Path, micro_batch: int | None) -> TrainingJob:
    settings = TrainConfig(preset="full", precision="bfloat16", micro_batch=micro_batch)
    recipe = replace(settings.recipe(images=IMAGES), weights="random")
    job = TrainingJob(recipe, [scenes(str(images))], len(THINGS), locate(folder / "trained"))
    if name == "cascade_rcnn":
        return job
    save_model(model := first_model(name, folder / name), start := locate(folder / "start"))
    recipe = settings.recipe(images=IMAGES, architecture=model.architecture)
    return replace(job, recipe=recipe, start=start, start_rows=[[] for _ in THINGS])


def measure(name: str, job: TrainingJob) -> None:
    ends, samplers, recipe = [], [], job.recipe

    def note(step: int, _: str) -> None:
        if step == WARM_UP_STEPS:
            samplers.append(subprocess.Popen(UTILISATION.split(), stdout=subprocess.PIPE, text=True))
        if step == WARM_UP_STEPS + TIMED_STEPS:
            samplers[0].terminate()
        ends.append(time.perf_counter())  # Each step has waited for the GPU.

    torch.cuda.reset_peak_memory_stats()
    train(replace(job, pause=WARM_UP_STEPS + TIMED_STEPS), "cuda", note)
    busy = np.mean([int(percent) for percent in samplers[0].communicate()[0].split()])
    pace = TIMED_STEPS * recipe.batch / (ends[-1] - ends[WARM_UP_STEPS - 1])
    gigabytes = torch.cuda.max_memory_allocated() / 1e9
    print(f"| {name} | {recipe.micro_batch} | {pace:.0f} images/s | {busy:.0f}% | {gigabytes:.1f} GB |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--micro-batch", type=int, nargs="+", default=[None])
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        write_data(arguments.folder)
    for model, micro_batch in product(arguments.models, arguments.micro_batch):
        with tempfile.TemporaryDirectory() as scratch:
            measure(model, make_job(model, arguments.folder, Path(scratch), micro_batch))
