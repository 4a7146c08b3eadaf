"""Outputs of earlier releases are read without being written to, and upgraded without a loss."""

import json
from dataclasses import make_dataclass

import pytest

import unidist
from tests.support import contents, write
from unidist.distributed.cluster import Cluster
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import Stage, read_manifests
from unidist.storage import local, locate
from unidist.training.recipe import Recipe
from unidist.training.settings import TrainConfig


@pytest.fixture(params=["release", "second_release"])
def stored(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def read_only(stored, monkeypatch):
    """Permissions would not stop a test that runs as root."""
    draft = local._locked_draft

    def refuse(target):
        if target.is_relative_to(stored / "run"):
            raise PermissionError(13, "Permission denied")
        return draft(target)

    monkeypatch.setattr(local, "_locked_draft", refuse)


def test_commands_that_only_read_need_no_right_to_write(cli, stored, read_only, no_workers, tmp_path):
    run, image = stored / "run", stored / "data/orchard/images/val0000.png"
    before = contents(run)
    assert len(unidist.Detector(run)(image, threshold=0)) > 0
    for command in (
        ("detect", run, image, "--output", tmp_path / "found.json"),
        ("export", stored / "run.yaml", "--output", tmp_path / "export"),
        ("status", run),
    ):
        outcome = cli(*command)
        assert (outcome.code, "stale" in outcome.out + outcome.err, "not known" in outcome.err) == (0, False, False)
    assert contents(run) == before

    truth = json.loads((stored / "data/orchard/train.json").read_text())
    write(stored / "data/orchard/train.json", truth | {"annotations": truth["annotations"][1:]})
    assert "model/ is stale" in cli("status", run).out
    assert cli("report", stored / "run.yaml").code == 2


def test_a_label_spaces_new_format_withdraws_no_result(cli, release, no_workers):
    report = (release / "run/report.html").read_bytes()
    assert cli("train", release / "run.yaml", "--stage", "unified").code == 0
    assert json.loads((release / "run/label_space.json").read_text())["format"] == 2
    assert (release / "run/report.html").read_bytes() == report


def test_an_unfinished_trainings_events_are_named_after_their_last_step(cli, release):
    (training,) = release.glob("expanded/stages/rows/*")
    events = (training / "events.out.tfevents").read_bytes()
    cli("report", release / "expanded.yaml")
    assert {file.name: file.read_bytes() for file in training.glob("events*")} == {
        "events.out.tfevents.000000080": events
    }


@pytest.mark.parametrize("output", ["run", "new"], ids=["a release's output", "today's"])
def test_a_new_setting_trains_again_only_once_it_is_used(cli, second_release, without_ray, monkeypatch, output):
    def trains(**setting):
        with_setting = make_dataclass("Later", [("mosaic", bool, False)], bases=(Recipe,), frozen=True)
        monkeypatch.setattr(TrainConfig, "recipe", lambda *a, **k: with_setting(**vars(recipe(*a, **k)), **setting))
        outcome = cli(*command)
        assert outcome.code == 0, outcome.err
        return "Training the" in outcome.err

    recipe, command = TrainConfig.recipe, ("train", second_release / "run.yaml", f"output={second_release / output}")
    assert cli(*command).code == 0
    assert [trains(), trains(mosaic=True)] == [False, True]


def test_a_training_without_its_merged_labels_ancestors_is_found_unless_parents_were_added(release):
    """Class 1 is below class 0 by the first data set. In the first release, the second set's label did not know."""
    (manifest,) = read_manifests(locate(release / "run"), "partitioned")
    sets = [{"columns": [0, 1], "ancestors": [[], [0]]}, {"columns": [1, 2], "ancestors": [[], []]}]
    stored = Stage(locate(release / "run"), "unified", **manifest.inputs | {"sets": sets, "classes": 3})
    (stored.folder / "losses.csv").write(b"")
    today = {"version": 4, "family": "cascade_rcnn", "recipe": manifest.inputs["recipe"], "sets": sets}
    workspace = Workspace(locate(release / "run"), Cluster())
    assert workspace.stage("unified", **today, class_ancestors=[[], [0], []]).folder == stored.folder
    assert workspace.stage("unified", **today, class_ancestors=[[], [0], [0]]).folder != stored.folder
