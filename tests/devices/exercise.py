"""Train and predict on the stand-in device and on the CPU, and print what happened as JSON:

python -m tests.devices.exercise DEMO_CONFIG FOLDER
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tests.devices.stand_in import DEVICE, WAITS
from tests.models.family import KINDS, publish_model
from unidist.config import load_config
from unidist.data.dataset import ReadOptions, read_datasets
from unidist.data.table import Detections
from unidist.data.targets import WHERE_VERIFIED, Targets
from unidist.models.detr.loading import pretrained_detr
from unidist.models.prediction import image_outputs
from unidist.models.saved import save_model
from unidist.storage import locate
from unidist.training.examples import TrainingSet
from unidist.training.loop import TrainingJob, train
from unidist.training.settings import TrainConfig

CLASSES = 5


def completed_set(config):
    """The orchard, with a model's box and a region to ignore in every image, so that every branch of a loss runs."""
    (dataset,), _ = read_datasets({"orchard": load_config(config).datasets["orchard"]}, ReadOptions())
    split = dataset.splits["train"]
    count = len(split.images)
    added = Detections(np.arange(count), np.full(count, 4), np.tile([5.0, 5, 30, 30], (count, 1)), np.full(count, 0.9))
    targets = Targets.of(split, range(4)).with_classes({4: "added"}, WHERE_VERIFIED)
    return TrainingSet.of(targets.with_boxes(added).with_boxes(added, to_ignore=True), class_aware=False)


def exercise(job, device):
    """Return the waits of the second step and of a prediction, the first step's losses, and the scores."""
    after_steps = []
    model = train(job, device, lambda *_: after_steps.append(WAITS.copy())).eval()
    before = WAITS.copy()
    (output,) = image_outputs(model, [(0, Image.open(job.sets[0].annotations.image_file(0)[0].path))])
    return {
        "step": after_steps[1] - after_steps[0],
        "prediction": WAITS - before,
        "losses": np.genfromtxt((job.folder / "losses.csv").path, delimiter=",")[1, :6].tolist(),
        "scores": np.sort(output.logits.ravel())[-10:].tolist(),
    }


def jobs(config, folder):
    recipe = TrainConfig(preset="tiny", steps=2, batch=4, micro_batch=4).recipe(images=1)
    job = TrainingJob(recipe, [completed_set(config)], CLASSES, locate(folder))
    yield "cascade", job
    for kind in KINDS:
        model = pretrained_detr(str(publish_model(kind, folder / kind)), 64, "all")
        save_model(model, start := locate(folder / f"{kind}-start"))
        rows = [[row % 3] for row in range(CLASSES)]
        yield kind, replace(job, recipe=replace(recipe, architecture=model.architecture), start=start, start_rows=rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.autograd.set_multithreading_enabled(False)
    found = {
        name: {
            side: exercise(replace(job, folder=job.folder / f"{name}-{side}"), device)
            for side, device in (("cpu", "cpu"), ("device", str(DEVICE)))
        }
        for name, job in jobs(locate(sys.argv[1]), Path(sys.argv[2]))
    }
    print(json.dumps(found))
