"""Store what a release writes, for the tests beside this file. See CONTRIBUTING.md.

Usage: record_release.py FOLDER ARCHIVE, with the release first on PYTHONPATH. FOLDER is new, and its path is stored.
"""

import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import interface
import numpy as np
import yaml

from unidist.config import Config
from unidist.demo.datasets import write_demo
from unidist.storage import locate
from unidist.uml.config import SweepConfig

COMMAND = [sys.executable, "-m", "unidist"]
SETS = ("orchard", "market", "shed")


def unidist(*arguments):
    return subprocess.run([*COMMAND, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def write_configs():
    datasets = yaml.safe_load(write_demo(locate("data"), 0, {"train": 20, "val": 8}).read())["datasets"]
    train = {"preset": "tiny", "steps": 500, "unified_steps": 40, "validate_every": 500, "workers": 1}
    results = {name: {head: f"../run/predictions/{head}_on_{name}.json" for head in SETS} for name in SETS}
    configs = {
        "run": {
            "datasets": datasets,
            "unseen": {"guest": {"val": datasets["orchard"]["val"]}},
            "train": train,
            "unify": {"top_up": 10, "bootstrap": 20},
        },
        "results": {"datasets": {name: datasets[name] | {"predictions": results[name]} for name in SETS}},
        "expanded": {"datasets": {"stall": datasets["market"]}, "train": train | {"checkpoint_seconds": 0}},
        "sweep": {
            "examples": {"features": "features.npz", "per_class": 8, "held_out": 4},
            "validation": "seen",
            "unseen": "c",
            "search": {"trace": [10, 30], "ratio": [0.1]},
            "experiments": {"seeds": 1, "sizes": [5], "matrix_size": 5},
        },
    }
    configs["expanded"]["train"]["unified_steps"] = 150
    for name, settings in configs.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump({"root": "data", "output": name} | settings, sort_keys=False))


def write_features():
    random = np.random.default_rng(0)
    classes, domains = np.indices((3, 3, 16))[:2].reshape(2, -1)
    features = random.normal(size=(len(classes), 6)) + 2 * np.eye(6)[classes] + np.eye(6)[3 + domains]
    np.savez("data/features.npz", features=features, classes=classes, domains=np.array(list("abc"))[domains])


def leave_a_checkpoint():
    """Only the new rows train in an expansion, so its checkpoint adds little to the archive."""
    process = subprocess.Popen([*COMMAND, "expand", "run", "expanded.yaml"])
    while not list(Path("expanded").glob("stages/rows/*/checkpoints/step-000008*")):
        assert process.poll() is None
        time.sleep(0.01)
    process.terminate()
    process.wait()


def record(folder, archive):
    folder.mkdir(parents=True)
    os.chdir(folder)
    write_configs()
    write_features()
    unidist("run", "run.yaml")
    unidist("predict", "run.yaml")
    unidist("report", "results.yaml")
    unidist("uml", "experiments", "sweep.yaml")
    unidist("uml", "sweep", "sweep.yaml")
    leave_a_checkpoint()
    unidist("detect", "run", "data/shed/JPEGImages/val0000.png", "--output", "answers/detections.json")
    unidist("export", "run.yaml", "--output", "answers/export")
    unidist("solve", "run", "--output", "answers/solved")
    write_answers()
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        tar.add(".")


def write_answers():
    answers = {
        "status.json": unidist("status", "run", "--json"),
        "explain.txt": unidist("explain", "run.yaml", "orchard:apple", "market:gala"),
        "classes.csv": unidist("uml", "classify", "sweep", "data/features.npz"),
    }
    keys = {"run": interface.config_keys(Config), "sweep": interface.config_keys(SweepConfig)}
    public = {"commands": interface.commands(), "config": keys, "python": interface.public_names()}
    for name, text in (answers | {"interface.json": json.dumps(public, indent=1)}).items():
        Path("answers", name).write_text(text)


if __name__ == "__main__":
    record(*(Path(argument).resolve() for argument in sys.argv[1:]))
