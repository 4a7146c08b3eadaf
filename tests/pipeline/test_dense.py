"""The dense family goes through every job, on a small backbone with random weights."""

import json
import shutil

import numpy as np
import pytest
import torch
from torchvision.ops import roi_align

import unidist
from tests.models.family import publish_backbone, publish_model
from tests.support import class_members, write, write_shapes
from unidist.config import load_config
from unidist.pipeline.job import prepare
from unidist.pipeline.plan import plan_run
from unidist.pipeline.stages import features
from unidist.pipeline.stages.training import partitioned_training
from unidist.pipeline.workspace import reading
from unidist.storage import locate
from unidist.training import loop
from unidist.training.examples import ExampleLoader

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]

UNIFY = {"cost": "map", "actors": 0, "bootstrap": 0}


def dataset(folder, seed, kinds):
    sizes = {"train": 24, "val": 8}
    return {name: str(write_shapes(folder / name, n, [seed, n], kinds, masks=False)) for name, n in sizes.items()}


@pytest.fixture
def config(tmp_path):
    publish_backbone("dinov2", tmp_path / "backbone")
    datasets = {
        "orchard": dataset(tmp_path / "orchard", 0, {"apple": "apple", "crate": "crate"}),
        "market": dataset(tmp_path / "market", 1, {"apple": "gala", "pear": "pear"}),
    }
    train = {"family": "dense", "backbone": "backbone", "preset": "tiny", "gpu": False, "steps": 2}
    return write(tmp_path / "c.yaml", {"output": "run", "datasets": datasets, "train": train, "unify": UNIFY})


def ap50(output):
    scores = json.loads((output / "metrics.json").read_text())["unified"]
    return {name: of_dataset["AP50"] for name, of_dataset in scores.items()}


def test_it_learns_a_label_space_and_a_detector_and_is_deployed_and_expanded(cli, config, tmp_path):
    run, more = tmp_path / "run", tmp_path / "more"
    outcome = cli("run", config, "train.steps=70", "train.unified_steps=20")
    assert outcome.code == 0, outcome.err
    assert min(ap50(run).values()) > 0.8
    expected = [{"orchard:apple", "market:gala"}, {"orchard:crate"}, {"market:pear"}]
    assert sorted(map(sorted, class_members(run / "model/label_space.json"))) == sorted(map(sorted, expected))
    assert len(list(run.glob("stages/features/*/*.features"))) == 2 * (2 * 24 + 8)

    shutil.rmtree(tmp_path / "backbone")
    outcome = cli("deploy", run, "--output", tmp_path / "dense.onnx", "--images", tmp_path / "orchard/val")
    assert outcome.code == 0, outcome.err

    shed = {"shed": dataset(tmp_path / "shed", 2, {"crate": "bin"})}
    settings = {"output": "more", "datasets": shed, "unify": UNIFY, "train": {"steps": 10}}
    outcome = cli("expand", run, write(tmp_path / "more.yaml", settings))
    assert outcome.code == 0, outcome.err
    assert {"orchard:crate", "shed:bin"} in class_members(more / "label_space.json")
    image = tmp_path / "orchard/val/1.png"
    old, new = ([each.score for each in unidist.Detector(folder, "market")(image, 0.1)] for folder in (run, more))
    assert new == pytest.approx(old, abs=1e-6) != []


def test_a_search_tries_the_head_and_the_whole_and_its_winner_is_published(cli, without_tune, config, tmp_path):
    search = "tune={trials: 2, tuned: [head, all], learning_rates: 0.0015, samplings: even, precisions: []}"
    outcome = cli("tune", config, "train.steps=9", "unify={cost: rules}", search)
    assert outcome.code == 0, outcome.err
    tuning = json.loads((tmp_path / "run/tune.json").read_text())
    assert [trial["candidate"]["tuned"] for trial in tuning["trials"]] == ["head", "all"]

    published = cli("run", tmp_path / "run/tuned.yaml")
    assert (published.code, "Training the" in published.err) == (0, False), published.err
    scores = json.loads((tmp_path / "run/metrics.json").read_text())["unified"]
    best = tuning["trials"][tuning["best"] - 1]["measurements"][-1]
    assert {name: of_dataset["AP"] for name, of_dataset in scores.items()} == best["aps"]


def job_and_examples(config, *overrides):
    with reading(settings := load_config(locate(config), ["cluster.start_ray=false", *overrides])) as workspace:
        prepared = prepare(workspace, plan_run(settings), images=True)
        job = partitioned_training(prepared.workspace, prepared.config, prepared.data).job()
        loader = ExampleLoader(job.sets, job.classes, job.recipe)
        return job, [loader.example(step, 0) for step in range(200)]


def test_the_rarer_label_counts_for_more_unless_its_images_are_drawn_more_often(config, tmp_path):
    for file in tmp_path.glob("*/train/boxes.json"):
        content = json.loads(file.read_text())
        content["annotations"] = [box for box in content["annotations"] if box["category_id"] == 1 or box["id"] % 4]
        write(file, content)
    job, examples = job_and_examples(config, "datasets.market.class_aware=true")
    weights, counts = {}, np.bincount(job.sets[0].annotations.boxes.label)
    for example in examples:
        assert (example.weights is None) == (example.dataset == 1 or not len(example.classes))
        if example.weights is not None:
            weights |= dict(zip(example.classes.tolist(), example.weights.tolist(), strict=True))
    assert weights[0] / weights[1] == pytest.approx((counts[1] / counts[0]) ** 0.5) != 1


def test_a_mirrored_view_is_smaller_and_its_boxes_are_on_its_objects(config):
    (job, examples), by_image = job_and_examples(config), {}
    for example in examples:
        pixels = example.image.levels[0][None].float()
        corners = example.corners * torch.tensor([pixels.shape[3], pixels.shape[2]] * 2)
        in_boxes = roi_align(pixels, [corners], 1, aligned=True)
        by_image.setdefault(example.name, {})[pixels.shape[2]] = example.corners, in_boxes
    both = [sorted(views.items()) for views in by_image.values() if len(views) == 2]
    assert len(both) > 10
    for (small, (mirrored, its_colours)), (large, (corners, colours)) in both:
        assert small / large == pytest.approx(job.recipe.second_view, abs=0.01)
        torch.testing.assert_close(mirrored[:, [0, 2]], 1 - corners[:, [2, 0]])
        torch.testing.assert_close(its_colours, colours, atol=12, rtol=0)


@pytest.mark.parametrize("tune", ["head", "all"])
def test_it_learns_from_augmented_images_where_features_are_not_kept(cli, config, tmp_path, monkeypatch, tune):
    monkeypatch.setattr(features, "MOST_GIGABYTES", 0.0001)
    settings = ("only=orchard", "train.steps=60", "train.batch=4", f"train.tune={tune}")
    outcome = cli("run", config, *settings)
    assert outcome.code == 0, outcome.err
    (metrics,) = (tmp_path / "run").rglob("metrics.json")
    assert ap50(metrics.parent)["orchard"] > 0.7
    assert not list(tmp_path.rglob("*.features"))


def test_a_trained_detector_goes_into_the_one_model_and_its_file(cli, config, tmp_path):
    outcome = cli("run", config, f"train.model={publish_model('detr', tmp_path / 'detr')}", "train.sampling=novelty")
    assert outcome.code == 0, outcome.err
    shutil.rmtree(tmp_path / "detr")
    assert unidist.Detector(tmp_path / "run").model.fusion.rows.sum() > 0
    outcome = cli("deploy", tmp_path / "run", "--output", tmp_path / "both.onnx", "--images", tmp_path / "orchard/val")
    assert outcome.code == 0, outcome.err


def test_a_resumed_training_ends_with_the_weights_of_an_unbroken_one(cli, config, tmp_path, monkeypatch):
    settings = ("train.steps=4", "train.checkpoint_seconds=0", "train.image_size=600")  # in random tiles
    assert cli("train", config, *settings).code == 0
    (weights,) = tmp_path.glob("run/stages/partitioned/*/weights.safetensors")
    unbroken, save = weights.read_bytes(), loop._save_checkpoint
    shutil.rmtree(weights.parent)

    def fail_after_two_steps(job, done, tensors):
        if done > 2:
            raise KeyboardInterrupt
        save(job, done, tensors)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_save_checkpoint", fail_after_two_steps)
        assert cli("train", config, *settings).code != 0
    assert "Resuming after step 2" in cli("train", config, *settings).err
    assert weights.read_bytes() == unbroken
