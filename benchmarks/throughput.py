"""Images a second, against detectron2's own loader and `SimpleTrainer` on the same model and data:

python -m benchmarks.throughput FOLDER [s3://bucket/prefix] [--device cuda] [--precision bfloat16]

On CPUs, each process has one core and the `small` model. A GPU has the `full` one, and detectron2 eight loader
processes. Weights are random. The images have COCO's usual sizes. With a prefix, ours also reads them from there.
The two loops take turns, step by step: on a shared machine, the speed drifts by more than they differ.
"""

import argparse
import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetMapper, build_detection_train_loader, transforms
from detectron2.data.datasets import load_coco_json
from detectron2.engine import SimpleTrainer, create_ddp_model
from detectron2.solver import build_optimizer
from detectron2.utils.events import EventStorage
from torch import distributed, multiprocessing

from unidist.data.dataset import ReadOptions, read_datasets
from unidist.data.settings import DatasetConfig
from unidist.data.targets import Targets
from unidist.demo.scenes import SIDE, THINGS, draw_scene
from unidist.models.cascade_rcnn.model import CascadeRCNN
from unidist.models.protocol import Example
from unidist.storage import locate
from unidist.training.examples import ExampleLoader, Loading, TrainingSet
from unidist.training.loop import TrainingJob, train
from unidist.training.settings import TrainConfig
from unidist.training.state import State

SIZES, SHARES = [(640, 480), (640, 427), (480, 640), (427, 640), (612, 612)], [0.4, 0.3, 0.12, 0.13, 0.05]
IMAGES = 400


class Case(NamedTuple):
    device: str
    precision: str
    processes: int
    batch: int
    warm_up_steps: int = 2
    timed_images: int = 80


def write_data(folder: Path) -> None:
    random = np.random.default_rng(0)
    images, boxes = [], []
    folder.mkdir(parents=True, exist_ok=True)
    for image in range(IMAGES):
        scene = draw_scene("grass", random)
        size = SIZES[random.choice(len(SIZES), p=SHARES)]
        scene.image.resize(size).save(folder / f"{image}.jpg", quality=95)
        images.append({"id": image, "file_name": f"{image}.jpg", "width": size[0], "height": size[1]})
        for kind, xywh in scene.things:
            box = (np.array(xywh) * (size * 2) / SIDE).tolist()
            boxes.append({"id": len(boxes), "image_id": image, "category_id": list(THINGS).index(kind), "bbox": box})
    categories = [{"id": position, "name": name} for position, name in enumerate(THINGS)]
    (folder / "boxes.json").write_text(json.dumps({"images": images, "categories": categories, "annotations": boxes}))


def scenes(folder: str) -> TrainingSet:
    config = DatasetConfig.model_validate({"train": {"annotations": "boxes.json"}}, context=locate(folder))
    (dataset,), _ = read_datasets({"set": config}, ReadOptions())
    return TrainingSet.of(Targets.of(dataset.splits["train"], range(len(THINGS))), class_aware=False)


def make_job(folder: str, case: Case, output: str) -> TrainingJob:
    """With the paper's optimiser, sizes and frozen norms."""
    preset, micro_batch = ("small", 2) if case.device == "cpu" else ("full", case.batch)
    steps = case.warm_up_steps + case.timed_images // case.batch
    settings = TrainConfig(preset=preset, schedule="2x", steps=steps, batch=case.batch, micro_batch=micro_batch)
    recipe = settings.recipe(images=IMAGES)
    recipe = replace(recipe, sizes=6, weights="random", learning_rate=1e-4, precision=case.precision)
    return TrainingJob(recipe, [scenes(folder)], len(THINGS), locate(output), loading=Loading(cache_bytes=10**9))


class ForDetectron2(torch.nn.Module):
    """Our model, taking and returning what `SimpleTrainer` expects."""

    def __init__(self, job: TrainingJob) -> None:
        super().__init__()
        self.model = CascadeRCNN(job.recipe.architecture, job.classes, pretrained=False)
        self.precision = getattr(torch, job.recipe.precision)
        self.rules = job.sets[0].rules(job.classes, job.recipe)

    def forward(self, records: list[dict]) -> dict:
        examples = [
            Example(record["image"], record["instances"].gt_boxes.tensor, record["instances"].gt_classes, self.rules)
            for record in records
        ]
        device = next(self.parameters()).device.type
        with torch.autocast(device, self.precision, enabled=self.precision != torch.float32):
            return {name: loss.sum() / len(records) for name, loss in self.model(examples).items()}


def peer(job: TrainingJob, folder: str, device: str) -> SimpleTrainer:
    """Build detectron2's trainer. On a few CPUs, loader processes would only add work."""
    side = job.recipe.architecture.image_size
    config = get_cfg()
    config.SOLVER.BASE_LR = job.recipe.learning_rate
    config.SOLVER.CLIP_GRADIENTS.ENABLED = True
    sizes = np.linspace(0.8 * side, side, 6).round().astype(int).tolist()
    augmentations = [transforms.ResizeShortestEdge(sizes, side * 5 // 3, "choice"), transforms.RandomFlip()]
    mapper = DatasetMapper(is_train=True, augmentations=augmentations, image_format="RGB")
    records = load_coco_json(f"{folder}/boxes.json", folder)
    loader = build_detection_train_loader(
        records, mapper=mapper, total_batch_size=job.recipe.batch, num_workers=0 if device == "cpu" else 8
    )
    model = ForDetectron2(job).to(device)
    network = create_ddp_model(model, device_ids=None, broadcast_buffers=False)
    return SimpleTrainer(network, loader, build_optimizer(config, model))


def work(rank: int, folder: str, source: str, case: Case, scratch: str) -> None:
    os.environ["UNIDIST_CACHE"] = scratch
    if case.device == "cpu":
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
        torch.set_num_threads(1)
    if case.processes > 1:
        distributed.init_process_group("gloo", f"file://{scratch}/meeting", rank=rank, world_size=case.processes)
    job = make_job(source, case, scratch)
    trainer = peer(job, folder, case.device)
    marks = []  # when each of the two ended its turn
    update = State.update

    def mark():
        torch.get_device_module(case.device).synchronize()
        marks.append(time.perf_counter())

    def update_and_take_turns(*arguments):
        result = update(*arguments)
        mark()
        with EventStorage():
            trainer.run_step()
        if case.processes > 1:
            distributed.barrier()
        mark()
        return result

    examples = ExampleLoader(
        job.sets, job.classes, job.recipe, job.loading, case.device
    )  # made here, to read its waits
    with (
        mock.patch.object(State, "update", update_and_take_turns),
        mock.patch("unidist.training.loop.ExampleLoader", return_value=examples),
    ):
        train(job, case.device, lambda *_: None)
    ours, theirs = np.diff(marks[2 * case.warm_up_steps - 1 :]).reshape(-1, 2).sum(axis=0)
    if rank == 0:
        print(
            f"{case.processes} x {case.batch // case.processes} images from {source}, in {case.precision}: "
            f"ours {case.timed_images / ours:.2f}/s, waiting {examples.seconds_waited / ours:.1%}; "
            f"detectron2 {case.timed_images / theirs:.2f}/s; ratio {theirs / ours:.2f}",
            flush=True,
        )


def compare(folder: str, prefix: str | None, device: str, precision: str) -> None:
    write_data(Path(folder))
    if device == "cpu":
        cases = [Case(device, precision, *shape) for shape in ((1, 8), (2, 4), (2, 8))]
    else:
        cases = [Case(device, precision, 1, 16, warm_up_steps=20, timed_images=960)]
    sources = [(folder, case) for case in cases]
    if prefix:
        for name in locate(folder).files():
            (locate(prefix) / name).write(Path(folder, name).read_bytes())
        sources.append((prefix, cases[-1]))
    for source, case in sources:
        with tempfile.TemporaryDirectory() as scratch:
            multiprocessing.spawn(work, (folder, source, case, scratch), case.processes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("prefix", nargs="?")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="float32")
    compare(**vars(parser.parse_args()))
