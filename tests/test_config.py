import re

import pytest

from tests.support import ROOT, write
from unidist.config import config_bytes, load_config
from unidist.errors import InputError
from unidist.storage import locate
from unidist.uml.config import load_sweep_config

MINIMAL = "datasets:\n  a:\n    val: {annotations: a/val.json}\n"


def load(folder, text=MINIMAL, *overrides):
    return load_config(locate(write(folder / "farm.yaml", text)), overrides)


def test_paths_start_at_the_config(tmp_path):
    config = load(tmp_path)
    assert str(config.output) == f"{tmp_path}/runs/farm"
    assert str(config.datasets["a"].val.annotations) == f"{tmp_path}/a/val.json"


def test_root_moves_inputs_but_not_the_output(tmp_path):
    config = load(tmp_path, MINIMAL + "root: s3://bucket/data\noutput: out\n")
    assert str(config.output) == f"{tmp_path}/out"
    assert str(config.datasets["a"].val.annotations) == "s3://bucket/data/a/val.json"


def test_paths_in_overrides_start_at_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = ("root=data", "output=out", "datasets.a.val.images=here", "datasets.b={val: {annotations: b.json}}")
    config = load(tmp_path / "configs", MINIMAL, *overrides)
    found = (config.output, config.datasets["a"].val.annotations, config.datasets["a"].val.images)
    assert [str(path) for path in found] == [f"{tmp_path}/out", f"{tmp_path}/data/a/val.json", f"{tmp_path}/here"]
    assert str(config.datasets["b"].val.annotations) == f"{tmp_path}/b.json"


def test_overrides_take_their_settings_types(tmp_path):
    overrides = (
        "train.steps=7",
        "train.gpu=false",
        "train.preset=tiny",
        "unify.lambda=1e-2",
        "train.batch=null",
        "unify.tau=",
    )
    config = load(tmp_path, MINIMAL + "train: {batch: 4}\n", *overrides)
    assert (config.train.steps, config.train.gpu, config.train.preset, config.train.batch) == (7, False, "tiny", None)
    assert (config.unify.lambda_, config.unify.tau) == (0.01, 0.2)


def test_names_stay_text(tmp_path):
    config = load(tmp_path, "datasets:\n  2017:\n    val: {annotations: a}\n    names: [no, 007, 1.50]\n")
    assert config.datasets["2017"].names == ("no", "007", "1.50")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert load(tmp_path, MINIMAL.replace("\n", "\r\n").replace("/", "\\").encode(encoding)) == load(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "trian: {}", "trian: there is no such setting. Did you mean 'train'?"),
        (MINIMAL + "unify: {lamda: 1}", "unify.lamda: there is no such setting. Did you mean 'lambda'?"),
        ("datasets: {train: {val: {anotations: x}}}", "val.anotations: there is no such setting. Did you mean 'annot"),
        (MINIMAL + "train: {workers: 0}", "train.workers: should be 'auto'"),
        (MINIMAL + "unify: {tau: nan}", "unify.tau: should be a finite number"),
        (MINIMAL + "format: 2", "format: should be less than or equal to 1"),
        (MINIMAL + "  a: {}", "line 4: this is not valid YAML: 'a' is given twice"),
        ("datasets: {a: a.json}", "datasets.a: should be a mapping with some of train"),
        ("datasets: {a: {}}", "datasets.a: needs a `train` or a `val` split"),
        ("datasets: {'a:b': {val: {annotations: x}}}", "name 'a:b' otherwise: start it with a letter"),
        ("output: x", "datasets: this setting is required"),
        ("", "a config is a YAML mapping"),
    ],
)
def test_a_bad_config_is_refused_with_file_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"farm.yaml.*{re.escape(message)}"):
        load(tmp_path, text)


@pytest.mark.parametrize("file", [ROOT / "configs/cells.yaml"], ids=lambda file: file.name)
def test_shipped_configs_load(file):
    assert len(load_config(locate(file)).datasets) > 1


@pytest.mark.parametrize("file", sorted((ROOT / "configs/uml").glob("*.yaml")), ids=lambda file: file.name)
def test_shipped_sweeps_load(file):
    assert load_sweep_config(locate(file)).output == locate(ROOT / "runs" / file.stem)


def test_a_resolved_config_reads_back_the_same(tmp_path):
    config = load_config(locate(ROOT / "configs/cells.yaml"), [f"output={tmp_path}", "unify.force=[['no', '1']]"])
    assert load_config(locate(write(tmp_path / "resolved.yaml", config_bytes(config)))) == config


def test_a_decimal_comma_is_read_unless_it_could_mark_thousands(tmp_path):
    text = "datasets:\n  a:\n    train: {annotations: a}\n    val:\n      holdout: 0,25\nunify:\n  lambda: "
    config = load(tmp_path, text + "0,125")
    assert (config.datasets["a"].val.holdout, config.unify.lambda_) == (0.25, 0.125)
    with pytest.raises(InputError, match=r"unify\.lambda: .* is '1,000'"):
        load(tmp_path, text + "1,000")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 5000, "nested over 100 deep"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40)),
            "expands to over",
        ),
        ("a: &a [*a]", "expands to over"),
        ("datasets: {a: {val: {holdout: 0.2}}}", "a `holdout` needs a `train` split"),
        ("datasets: {a: {val: {annotations: a}, keep: x, drop: y}}", "`keep` or `drop`, not both"),
        ("datasets: {a: {val: {annotations: a}}}\nunseen: {b: {val: {anotations: a}}}", "Did you mean 'annotations'"),
        ("datasets: {a: {val: {annotations: a}}}\nunseen: {a: {val: {annotations: a}}}", "also under `datasets`"),
    ],
    ids=lambda value: value[:25],
)
def test_configs_past_a_limit_or_at_odds_with_themselves(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(tmp_path, text)


def test_a_config_extends_others_whose_root_holds_and_whose_output_does_not(tmp_path):
    split = {"val": {"annotations": "v.json"}}
    write(tmp_path / "bases/data.yaml", {"root": "../data", "output": "x", "datasets": {"a": split, "b": split}})
    write(tmp_path / "bases/long.yaml", {"extends": "data.yaml", "train": {"steps": 9, "batch": 4}})
    config = load(tmp_path, "extends: [bases/long.yaml]\ndatasets: {b: null}\ntrain: {batch: 8}")
    assert (config.train.steps, config.train.batch, list(config.datasets)) == (9, 8, ["a"])
    assert (config.datasets["a"].val.annotations, config.output) == (
        locate(tmp_path / "data/v.json"),
        locate(tmp_path / "runs/farm"),
    )
    with pytest.raises(InputError, match="extends itself"):
        load(tmp_path, "extends: farm.yaml")


def test_a_baseline_on_one_data_set_sees_the_others_as_unseen(tmp_path):
    file = ROOT / "configs/cells.yaml"
    config = load_config(
        locate(file), ["only=pbc", "parents={'pbc:RBC': ['pbc:WBC', 'bccd:RBC'], 'bccd:WBC': 'pbc:WBC'}"]
    )
    assert (list(config.datasets), list(config.unseen)) == (["pbc"], ["bccd", "raabin", "bcdd"])
    assert config.parents == {
        "pbc:RBC": ("pbc:WBC", "bccd:RBC"),
        "bccd:WBC": ("pbc:WBC",),
    }  # Unseen sets score by them.
    assert config.parents_without(config.unseen) == {"pbc:RBC": ("pbc:WBC",)}
    assert (
        load_config(locate(write(tmp_path / "again.yaml", config_bytes(config)))).unseen.keys() == config.unseen.keys()
    )
    with pytest.raises(InputError, match="only: there is no data set 'pcb'"):
        load_config(locate(file), ["only=pcb"])
