"""No limit on the way from a training to its scores cuts off the objects of a crowded image."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import unidist
from tests.models.family import KINDS, publish_model
from tests.support import coco, read_config_datasets, write
from unidist.data.targets import Targets
from unidist.models.crowding import objects_per_image, scored_per_image
from unidist.models.detr.loading import pretrained_detr
from unidist.models.saved import load_model, save_model
from unidist.storage import locate
from unidist.training.examples import TrainingSet
from unidist.training.loop import train
from unidist.training.state import OBJECTS


def write_crowds(folder, counts, **train):
    """Return a config whose images have so many objects each."""
    boxes = [(image, 1, (k % 24 * 4, k // 24 * 4, 3, 3)) for image, count in enumerate(counts, 1) for k in range(count)]
    for split, seed in (("train", 0), ("val", 1)):
        write(folder / split / "boxes.json", coco(["cell"], boxes, len(counts), 96))
        for image in range(1, len(counts) + 1):
            pixels = np.random.default_rng([seed, image]).integers(256, size=(96, 96, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / split / f"{image}.png")
    datasets = {"cells": {"train": "train/boxes.json", "val": "val/boxes.json"}}
    return write(folder / "c.yaml", {"output": "run", "datasets": datasets, "train": train, "unify": {"cost": "rules"}})


def crowded_split(folder, counts):
    (dataset,) = read_config_datasets(locate(write_crowds(folder, counts)))
    return dataset.splits["train"]


def regions(model):
    pixels = torch.randint(256, (3, 96, 96), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return len(model.eval().predict([pixels])[0].corners)


def same_weights(one, other):
    return (one.folder / "weights.safetensors").read() == (other.folder / "weights.safetensors").read()


@pytest.mark.parametrize(
    ("counts", "objects", "detections"),
    [([5, 9, 0], 9, 300), ([400, 400], 396, 1188), ([*[50] * 20, 60], 50, 300), ([*[99] * 200, 310], 109, 327)],
)
def test_the_limits_follow_all_but_a_hundredth_of_the_objects(tmp_path, counts, objects, detections):
    split = crowded_split(tmp_path, counts)
    assert (objects_per_image(split), scored_per_image(split)) == (objects, detections)
    assert scored_per_image(replace(split, protocol="lvis")) == 300


@pytest.fixture
def crowded_job(make_job, tmp_path):
    """Makes jobs on images of 40 objects, for a Cascade R-CNN of 64 proposals or a `kind` of 12 queries."""
    sets = [TrainingSet.of(Targets.of(crowded_split(tmp_path, [40, 40]), [0]), class_aware=False)]

    def make(name, kind):
        job = replace(make_job(name, steps=2, batch=1), sets=sets, classes=1)
        if kind == "cascade":
            return job
        model = pretrained_detr(str(publish_model(kind, tmp_path / kind)), 96, "all")
        save_model(model, start := locate(tmp_path / "start"))
        return replace(job, recipe=replace(job.recipe, architecture=model.architecture), start=start, start_rows=[[0]])

    return make


@pytest.mark.parametrize("kind", ["cascade", *KINDS])
def test_a_training_makes_room_which_is_saved_and_resumed(crowded_job, kind):
    whole, broken = crowded_job("whole", kind), crowded_job("broken", kind)
    trained = train(whole, "cpu", lambda *_: None)
    assert regions(trained) == regions(load_model(whole.folder)) == (160 if kind == "cascade" else 50)
    for job in (replace(broken, pause=1), broken):
        train(job, "cpu", lambda *_: None)
    assert same_weights(whole, broken)


def test_a_checkpoint_that_made_no_room_is_resumed(crowded_job, monkeypatch):
    job = crowded_job("model", "detr")
    with monkeypatch.context() as patch:
        patch.setattr(type(job), "objects_per_image", 0)
        train(replace(job, pause=1), "cpu", lambda *_: None)
    step, tensors = job.checkpoints.newest()
    del tensors[OBJECTS]
    job.checkpoints.save(step, tensors)
    assert regions(train(job, "cpu", lambda *_: None)) == 12


def test_added_rows_leave_the_queries_alone(crowded_job):
    assert regions(train(replace(crowded_job("model", "detr"), rows_only=True), "cpu", lambda *_: None)) == 12


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
def test_a_run_on_crowds_scores_and_gives_more_than_300_detections(cli, tmp_path):
    model = publish_model("rt_detr_v2", tmp_path / "start")
    config = write_crowds(tmp_path, [400, 400], model=str(model), image_size=256, steps=1, batch=1, gpu=False)
    outcome = cli("run", config)
    assert outcome.code == 0, outcome.err
    assert "AR1200" in json.loads((tmp_path / "run/metrics.json").read_text())["unified"]["cells"]
    assert max(np.bincount(np.load(file)["image"]).max() for file in tmp_path.glob("run/stages/predict/*/*.npz")) > 300
    assert len(unidist.Detector(tmp_path / "run")(tmp_path / "val/1.png", 0)) > 300
