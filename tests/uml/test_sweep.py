"""The sweep's logic, with the trials in this process. tests/pipeline runs it on Ray Tune."""

import csv
import io
import json
import shutil

import numpy as np
import pytest

from tests.support import modification_times, write
from tests.uml.planted import drawing
from unidist.distributed.cluster import Cluster
from unidist.parallel import map_in_threads
from unidist.uml.findings import verdict
from unidist.uml.search import _optuna_waves
from unidist.uml.selection import Estimate
from unidist.uml.settings import SearchConfig
from unidist.uml.trials import Outcome


@pytest.fixture(autouse=True)
def ran(monkeypatch):
    """The trials that were run, as by a cluster whose last worker always ends first."""
    tasks = []

    def tune(_, function, shared, search, workers):
        while wave := list(iter(search.ask, None)):
            for task in wave[::-1] if workers > 1 else wave:
                list(function(shared, task))
                tasks.append(task.trial)
                search.tell(task)

    monkeypatch.setattr(Cluster, "tune", tune)
    monkeypatch.setattr(Cluster, "actors", lambda *_, **__: map_in_threads)
    return tasks


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def results(config):
    output = config.parent / "out"
    return json.loads((output / "sweep.json").read_text()), rows((output / "trials.csv").read_text())


def test_the_saved_winner_classifies_an_unseen_domain_as_the_sweep_reported(cli, feature_config):
    outcome = cli("uml", "sweep", feature_config)

    findings, trials = results(feature_config)
    scores = {name: own["validation"]["accuracy"]["value"] for name, own in findings["methods"].items()}
    assert list(scores) == ["Euclidean", "LDA", "NCA", "SML", "UML"]
    assert findings["winner"] == max(scores, key=scores.get) != "Euclidean"
    assert scores[findings["winner"]] == max(float(own["accuracy"]) for own in trials if own["status"] == "finished")
    lead = findings["methods"]["Euclidean"]["validation"]["over_uml"]["value"]
    assert lead == pytest.approx(scores["Euclidean"] - scores["UML"])
    assert findings["verdict"].startswith(findings["winner"])
    assert findings["verdict"] in outcome.out

    wild = feature_config.parent / "features/wild.npz"
    moved = shutil.copytree(feature_config.parent / "out/metric", feature_config.parent / "elsewhere")
    predicted = [own["class"] for own in rows(cli("uml", "classify", moved, wild).out)]
    reported = findings["methods"][findings["winner"]]["test"]["unseen wild"]["accuracy"]
    assert (predicted == np.load(wild)["y"]).mean() == reported["value"] > 0.8


def test_test_examples_change_nothing_that_is_chosen(cli, feature_config, ran):
    cli("uml", "sweep", feature_config)
    before, count = modification_times(feature_config.parent / "out/metric"), len(ran)
    folder = feature_config.parent / "features"
    repeats = [np.load(folder / f"{name}.npz")["X"][:2] for name in ("farm", "shop")]
    (folder / "wild.npz").unlink()
    np.savez(folder / "away.npz", X=np.vstack([np.eye(8) * 99, *repeats]), y=["ant", "bee"] * 6, domain="wild")

    assert "4 examples repeat another one" in cli("uml", "sweep", feature_config).err

    assert (modification_times(feature_config.parent / "out/metric"), len(ran)) == (before, count)
    assert results(feature_config)[0]["methods"]["UML"]["test"]["unseen wild"]["accuracy"]["examples"] == 8


def test_the_preparation_is_fitted_on_the_training_examples_alone(cli, feature_config):
    cli("uml", "sweep", feature_config, "search={trace: 10, ratio: 1}")
    assert np.load(feature_config.parent / "out/metric/metric.npz")["gallery"].mean(axis=0) == pytest.approx(0)


def test_the_output_and_the_web_file_may_lie_among_the_examples(cli, feature_config):
    folder = feature_config.parent / "features"
    settings = (f"output={folder}/out", f"web={{features: {folder}/shop.npz}}", "search={trace: 10, ratio: [0, 1]}")
    first, again = (cli("uml", "sweep", feature_config, *settings) for _ in range(2))
    assert (again.code, again.out) == (0, first.out)
    assert "Domains: farm, lab." in again.err


def test_optuna_moves_towards_what_is_accurate():
    config, outcomes = SearchConfig(method="optuna", trials=32, trace=(1, 1e4)), []
    for wave in _optuna_waves("SML", config, 0, outcomes):
        outcomes += [Outcome(own, "finished", {1: -abs(np.log10(own.parameters["trace"]) - 3)}) for own in wave]
    assert np.median([own.accuracy for own in outcomes[-8:]]) > -0.4 > np.median([own.accuracy for own in outcomes[:8]])


@pytest.mark.parametrize(
    ("winner", "leads", "expected"),
    [
        ("LDA", {"LDA": (5, 1, 9)}, "LDA, a baseline, beats UML by 5.0 points, more than chance explains."),
        ("LDA", {"LDA": (2, -1, 5)}, "LDA, a baseline, beats UML by 2.0 points, which chance could explain."),
        ("NCA", {"NCA": (0, -3, 3)}, "NCA is as accurate as UML, and wins as the simpler method."),
        ("UML", {"LDA": (-9, -12, -6), "SML": (-4, -7, -1)}, "SML, by 4.0 points, more than chance explains."),
        ("UML", {"LDA": (-9, -12, -6), "SML": (-1, -4, 2)}, "SML, by 1.0 points, which chance could explain."),
    ],
)
def test_the_verdict(winner, leads, expected):
    estimates = {method: Estimate(*np.divide(points, 100), 100) for method, points in leads.items()}
    assert verdict(winner, estimates).endswith(expected)


def test_the_web_domain_only_chooses(cli, feature_config):
    for validation, choosing in (("web", 48), ("seen", 24)):
        cli("uml", "sweep", feature_config, f"validation={validation}")
        standing = results(feature_config)[0]["methods"]["UML"]
        assert standing["validation"]["accuracy"]["examples"] == choosing
        assert standing["test"]["seen"]["accuracy"]["examples"] == 24
        assert len(np.load(feature_config.parent / "out/metric/metric.npz")["gallery"]) == 48


def test_a_collapsed_fit_is_never_selected(cli, feature_config):
    outcome = cli("uml", "sweep", feature_config, "search={c1: [0.01, 0.1]}")

    findings, trials = results(feature_config)
    assert {own["status"] for own in trials if own["method"] in ("SML", "UML")} == {"collapsed"}
    assert list(findings["methods"]) == ["Euclidean", "LDA", "NCA"]
    assert "No fit of UML could be used" in outcome.out


@pytest.mark.parametrize("method", ["grid", "optuna"])
def test_a_sweep_that_is_cut_off_or_run_in_another_order_ends_the_same(cli, feature_config, ran, method):
    settings = (f"search.method={method}", "search.trials=7", "search.ratio=[0.1,1,30]", "search.k=[2,8]")
    cli("uml", "sweep", feature_config, *settings, "workers=1")
    unbroken, everything = results(feature_config), len(ran)
    stored = sorted((feature_config.parent / "out/stages/trial").iterdir())
    for folder in stored[::3]:
        (folder / "manifest.json").unlink()

    cli("uml", "sweep", feature_config, *settings, "workers=2")

    assert results(feature_config) == unbroken
    assert (everything, len(ran) - everything) == (len(stored), len(stored[::3]))


def test_trials_that_fall_behind_stop_early_and_can_be_finished_later(cli, feature_config, ran):
    settings = ("search.trace=[0.01,10,100]", "search.ratio=[0.03,0.1,0.3,100]")
    cli("uml", "sweep", feature_config, *settings)
    early, count = results(feature_config)[1], len(ran)
    stopped = [position for position, own in enumerate(early) if own["status"] == "stopped"]

    cli("uml", "sweep", feature_config, *settings, "search.early_stopping=false")
    whole = results(feature_config)[1]
    assert len(ran) - count == len(stopped) > 0
    assert sum(int(early[at]["steps_taken"]) - int(whole[at]["steps_taken"]) for at in stopped) < 0
    assert all(own["status"] != "stopped" for own in whole)

    cli("uml", "sweep", feature_config, *settings)
    assert results(feature_config)[1] == early


def test_images_from_folders_to_classes(cli, folder_of_images, backbone):
    folder = folder_of_images.parent
    for seed, name in enumerate(["red", "blue", "green"] * 3, start=100):
        (folder / "mine" / name).mkdir(parents=True, exist_ok=True)
        drawing(seed, name).save(folder / "mine" / name / f"{seed}.png")
    settings = {"examples": {"pictures": "pictures"}, "features": backbone, "search": {"trace": 10, "ratio": 0.1}}
    config = write(folder / "sweep.yaml", settings | {"output": "out"})
    assert "Run `unidist uml fetch`" in cli("uml", "sweep", config).err

    swept = cli("uml", "sweep", config, f"web.pictures={folder / 'mine'}")

    assert "no training example of 'green', so 3 examples are left out" in swept.err
    found = rows(cli("uml", "classify", folder / "out", folder / "mine/red", folder / "mine/blue/101.png").out)
    assert [own["class"] for own in found] == ["red", "red", "red", "blue"]
    assert found[-1]["example"] == str(folder / "mine/blue/101.png")


def test_the_boxes_of_a_run_in_the_classes_that_its_data_sets_share(cli, small_demo, backbone, tmp_path):
    labels = json.loads(cli("check", small_demo, "--json").out)["datasets"]
    first, second = (list(labels[name]["train"]["boxes"]) for name in ("orchard", "market"))
    table = f"key,orchard_name,market_name\none,{first[0]},{second[0]}\ntwo,{first[1]},{second[1]}\n"
    cli("unify", small_demo, f"output={tmp_path / 'run'}", f"label_space={write(tmp_path / 'space.csv', table)}")
    before = modification_times(tmp_path / "run")
    settings = {"output": "out", "examples": {"run": "run"}, "features": backbone, "validation": "seen"}

    outcome = cli("uml", "sweep", write(tmp_path / "sweep.yaml", settings), "search={trace: 10, ratio: 0.1}")

    assert outcome.code == 0, outcome.err
    assert set(np.load(tmp_path / "out/metric/metric.npz")["classes"]) == {"one", "two"}
    assert results(tmp_path / "sweep.yaml")[0]["methods"]["Euclidean"]["diversity"] > 0
    assert modification_times(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["unseen=wilde"], "unseen: the examples have no domain 'wilde'. Did you mean 'wild'?"),
        (["unseen=shop"], "'shop' stands in for the web"),
        (["unseen=[wild,farm,lab]"], "no domain is left"),
        (["web="], "web images must be too"),
        (["search.ratios=1"], "search.ratios: there is no such setting. Did you mean 'ratio'?"),
        (["search.c1=1e4"], "`c1` or `trace`, not both"),
        (["examples.pictures=x"], "exactly one of"),
        (["examples={run: .}", "validation=seen"], "not the output of `unidist run`"),
    ],
)
def test_bad_configs_are_refused_before_any_trial(cli, feature_config, ran, overrides, message):
    outcome = cli("uml", "sweep", feature_config, *overrides)
    assert (outcome.code, ran) == (2, [])
    assert message in outcome.err


def test_classify_refuses_what_does_not_fit(cli, feature_config, folder_of_images):
    output, narrow = feature_config.parent / "out", feature_config.parent / "narrow.npz"
    np.savez(narrow, X=np.eye(3))
    assert "there is no metric here" in cli("uml", "classify", output, narrow).err
    cli("uml", "sweep", feature_config)
    assert "narrow.npz: an example has 3 features here, and 8" in cli("uml", "classify", output, narrow).err
    assert "takes only such features" in cli("uml", "classify", output, folder_of_images).err
    write(output / "metric/metric.npz", b"other")
    assert "metric.npz: the file has changed" in cli("uml", "classify", output, narrow).err
