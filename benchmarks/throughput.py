"""Images a second, against detectron2's own loader and `SimpleTrainer` on the same model and data:

python -m benchmarks.throughput FOLDER [s3://bucket/prefix]

Each process has one core. The images have COCO's usual sizes. With a prefix, ours also reads them from there.
The two loops take turns, step by step: on a shared machine, the speed drifts by more than they differ.
"""

import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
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
from unidist.models.protocol import LOSSES, Example
from unidist.storage import locate
from unidist.training.examples import ExampleLoader, Loading, TrainingSet
from unidist.training.loop import TrainingJob, train
from unidist.training.settings import TrainConfig
from unidist.training.state import State

SIZES, SHARES = [(640, 480), (640, 427), (480, 640), (427, 640), (612, 612)], [0.4, 0.3, 0.12, 0.13, 0.05]
IMAGES, WARM_UP_STEPS, TIMED_IMAGES = 400, 2, 80
CASES = ((1, 8), (2, 8), (2, 4))  # processes, and images in a step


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


def make_job(folder: str, batch: int, output: str) -> TrainingJob:
    """The `small` model, with the paper's optimiser, sizes and micro-batch."""
    steps = WARM_UP_STEPS + TIMED_IMAGES // batch
    settings = TrainConfig(preset="small", schedule="2x", steps=steps, batch=batch, micro_batch=2, learning_rate=1e-4)
    recipe = replace(settings.recipe(images=IMAGES), sizes=6)
    config = DatasetConfig.model_validate({"train": {"annotations": "boxes.json"}}, context=locate(folder))
    (dataset,), _ = read_datasets({"set": config}, ReadOptions())
    training_set = TrainingSet.of(Targets.of(dataset.splits["train"], range(len(THINGS))), class_aware=False)
    return TrainingJob(recipe, [training_set], len(THINGS), locate(output), loading=Loading(cache_bytes=10**9))


class ForDetectron2(torch.nn.Module):
    """Our model, taking and returning what `SimpleTrainer` expects."""

    def __init__(self, job: TrainingJob) -> None:
        super().__init__()
        self.model = CascadeRCNN(job.recipe.architecture, job.classes, pretrained=True)
        self.rules = job.sets[0].rules(job.classes, job.recipe)

    def forward(self, records: list[dict]) -> dict:
        examples = [
            Example(record["image"], record["instances"].gt_boxes.tensor, record["instances"].gt_classes, self.rules)
            for record in records
        ]
        return dict(zip(LOSSES, self.model(examples)[0] / len(records), strict=True))


def peer(job: TrainingJob, folder: str) -> SimpleTrainer:
    """Build detectron2's trainer, without loader processes: on these few cores, they would only add work."""
    side = job.recipe.architecture.image_size
    config = get_cfg()
    config.SOLVER.BASE_LR = job.recipe.learning_rate
    config.SOLVER.CLIP_GRADIENTS.ENABLED = True
    sizes = np.linspace(0.8 * side, side, 6).round().astype(int).tolist()
    augmentations = [transforms.ResizeShortestEdge(sizes, side * 5 // 3, "choice"), transforms.RandomFlip()]
    mapper = DatasetMapper(is_train=True, augmentations=augmentations, image_format="RGB")
    records = load_coco_json(f"{folder}/boxes.json", folder)
    loader = build_detection_train_loader(records, mapper=mapper, total_batch_size=job.recipe.batch, num_workers=0)
    model = ForDetectron2(job)
    network = create_ddp_model(model, device_ids=None, broadcast_buffers=False)
    return SimpleTrainer(network, loader, build_optimizer(config, model))


def work(rank: int, folder: str, source: str, processes: int, batch: int, scratch: str) -> None:
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
    os.environ["UNIDIST_CACHE"] = scratch
    torch.set_num_threads(1)
    if processes > 1:
        distributed.init_process_group("gloo", f"file://{scratch}/meeting", rank=rank, world_size=processes)
    job = make_job(source, batch, scratch)
    trainer = peer(job, folder)
    marks = []  # when each of the two ended its turn
    update = State.update

    def update_and_take_turns(*arguments):
        result = update(*arguments)
        marks.append(time.perf_counter())
        with EventStorage():
            trainer.run_step()
        if processes > 1:
            distributed.barrier()
        marks.append(time.perf_counter())
        return result

    examples = ExampleLoader(job.sets, job.classes, job.recipe, job.loading)  # made here, to read its waits
    with (
        mock.patch.object(State, "update", update_and_take_turns),
        mock.patch("unidist.training.loop.ExampleLoader", return_value=examples),
    ):
        train(job, "cpu", lambda *_: None)
    ours, theirs = np.diff(marks[2 * WARM_UP_STEPS - 1 :]).reshape(-1, 2).sum(axis=0)
    if rank == 0:
        print(
            f"{processes} x {batch // processes} images from {source}: ours {TIMED_IMAGES / ours:.2f}/s, waiting "
            f"{examples.seconds_waited / ours:.1%}; detectron2 {TIMED_IMAGES / theirs:.2f}/s; "
            f"ratio {theirs / ours:.2f}",
            flush=True,
        )


def compare(folder: str, prefix: str | None = None) -> None:
    write_data(Path(folder))
    cases = [(folder, *case) for case in CASES]
    if prefix:
        for name in locate(folder).files():
            (locate(prefix) / name).write(Path(folder, name).read_bytes())
        cases.append((prefix, *CASES[1]))
    for source, processes, batch in cases:
        with tempfile.TemporaryDirectory() as scratch:
            multiprocessing.spawn(work, (folder, source, processes, batch, scratch), processes)


if __name__ == "__main__":
    compare(*sys.argv[1:])
