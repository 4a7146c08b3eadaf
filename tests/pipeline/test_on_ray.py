"""Whole runs with nothing left out: Ray Train with DDP, actors, OR-Tools, detectron2 and MinIO."""

import json

import pytest

from tests.models.family import publish_backbone
from tests.support import PAPER_OVERRIDES, run_unidist
from unidist.models.saved import load_model
from unidist.storage import locate

pytestmark = pytest.mark.slow

SETS = ["orchard", "market", "shed"]


def test_a_brief_run_goes_from_data_on_s3_to_a_scored_model_there(small_demo, bucket):
    for name in small_demo.parent.files():
        (bucket / "data" / name).write((small_demo.parent / name).read())
    brief = ("train.steps=4", "train.unified_steps=2", "unify.force=[[orchard:apple, market:gala]]")

    process = run_unidist("run", bucket / "data/config.yaml", *brief)

    assert process.returncode == 0, process.stderr
    assert ("Starting a local Ray" in process.stderr, process.stderr.count("2 CPU workers")) == (True, 2)
    metrics, space = (json.loads((bucket / name).read()) for name in ("metrics.json", "label_space.json"))
    assert [list(metrics[model]) for model in ("partitioned", "merged", "unified")] == [SETS] * 3
    assert {"apple", "gala"} <= {member["name"] for member in space["classes"][0]["members"]}
    assert load_model(bucket / "model").roi_heads.num_classes == len(space["classes"])


def test_the_dense_family_trains_on_two_workers_and_has_its_merges_costed_on_actors(small_demo, tmp_path):
    backbone = publish_backbone("dinov2", tmp_path / "backbone")
    train = f"train={{family: dense, backbone: {backbone}, preset: tiny, gpu: false, workers: 2, steps: 4}}"

    process = run_unidist("run", small_demo, f"output={tmp_path / 'run'}", train, "unify={cost: map, actors: 2}")

    assert (process.returncode, process.stderr.count("2 CPU workers")) == (0, 2), process.stderr
    space = json.loads((tmp_path / "run/label_space.json").read_text())
    assert load_model(locate(tmp_path / "run/model")).head.pooled.weight.any(dim=1).sum() == len(space["classes"])


@pytest.mark.thorough
def test_two_workers_learn_the_planted_label_space_by_the_papers_method(tmp_path):
    process = run_unidist("demo", "--output", tmp_path, *PAPER_OVERRIDES, "train.steps=800", "train.unified_steps=300")
    assert "This is the label space that was planted" in process.stdout, process.stderr
    assert "2 CPU workers" in process.stderr
    assert " left, validation AP " in process.stderr
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert min(metrics[model][name]["AP50"] for model in ("partitioned", "merged", "unified") for name in SETS) > 0.9


@pytest.mark.thorough
@pytest.mark.usefixtures("pretrained")
def test_the_demo_finds_the_planted_label_space_as_it_comes(tmp_path):
    process = run_unidist("demo", "--output", tmp_path)
    assert (process.returncode, "This is the label space that was planted" in process.stdout) == (0, True), (
        process.stderr
    )
