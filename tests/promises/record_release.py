"""Store what a release writes, for the tests beside this file. See CONTRIBUTING.md.

Usage: record_release.py FOLDER ARCHIVE, with the release first on PYTHONPATH. FOLDER is new, and its path is stored.
"""

import io
import json
import os
import sys
import tarfile
from contextlib import redirect_stdout, suppress
from pathlib import Path

import interface
import pytest
import torch
import transformers
import yaml

from unidist.cli import main
from unidist.config import Config
from unidist.demo.datasets import write_demo
from unidist.distributed.cluster import Cluster
from unidist.storage import locate
from unidist.uml.config import SweepConfig

DECISIONS = """dataset,split,image,kind,label,suggested,score,x,y,width,height,decision
orchard,val,val0000.png,missing-box,apple,,0.9,1,2,9,8,accept
orchard,train,train0000.png,missing-box,apple,,0.6,3,4,9,8,reject
"""


def unidist(*arguments):
    with redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit) as stop:
        main(list(arguments))
    assert not stop.value.code, arguments
    return printed.getvalue()


def write_model():
    """A DETR with random weights, so narrow that several trained ones fit in the archive."""
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4, 4, 8, 8], depths=[1] * 4, layer_type="basic"
    )
    layers = {"d_model": 16, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "encoder_layers": 1, "decoder_layers": 2}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "num_queries": 12}
    names = dict(enumerate(["apple", "crate", "comet"]))
    config = transformers.DetrConfig(backbone_config=backbone, init_std=0.2, id2label=names, **layers, **heads)
    transformers.AutoModelForObjectDetection.from_config(config).save_pretrained("data/start")
    transformers.DetrImageProcessor().save_pretrained("data/start")


def write_configs():
    datasets = yaml.safe_load(write_demo(locate("data"), 0, {"train": 8, "val": 4}).read())["datasets"]
    Path("data/rules.yaml").write_text("format: 1\nforce: [[orchard:apple, market:gala]]\nnames: {market:gala: pome}\n")
    orchard = json.loads(Path("data/orchard/train.json").read_text())
    last = orchard["images"][-1]["id"]  # becomes an image without boxes
    orchard["annotations"] = [box for box in orchard["annotations"] if box["image_id"] != last]
    Path("data/orchard/train.json").write_text(json.dumps(orchard))
    Path("data/decisions.csv").write_text(DECISIONS)
    run = {
        "datasets": {name: datasets[name] for name in ("orchard", "market")},
        "parents": {"orchard:pear": "orchard:apple"},
        "train": {"model": "./start", "image_size": 64, "steps": 6, "gpu": False, "workers": 1},
        "unify": {"cost": "map", "rules": "rules.yaml", "actors": 0, "bootstrap": 0},
        "complete": {"decisions": "decisions.csv"},
    }
    halted = run | {"unify": run["unify"] | {"cost": "rules"}, "train": run["train"] | {"checkpoint_seconds": 0}}
    for name, settings in (("run", run), ("halted", halted)):
        Path(f"{name}.yaml").write_text(yaml.safe_dump({"root": "data", "output": name} | settings, sort_keys=False))


def train_here(last_step=None):
    """Have trainings run in this process, and be cut off once they report `last_step`."""

    def report(step, _):
        if step == last_step:
            raise KeyboardInterrupt

    Cluster.train = lambda _, loop, job, *__, **___: loop(job, "cpu", report)
    Cluster.actors = lambda *_, **__: lambda call, shared, items: (call(shared, own) for own in items)


def write_answers():
    unidist(
        "detect", "run", "data/orchard/images/val0000.png", "--threshold", "0", "--output", "answers/detections.json"
    )
    unidist("export", "run.yaml", "--output", "answers/export")
    keys = {"run": interface.config_keys(Config), "sweep": interface.config_keys(SweepConfig)}
    public = {"commands": interface.commands(), "config": keys, "python": interface.public_names()}
    Path("answers/interface.json").write_text(json.dumps(public, indent=1))
    Path("answers/status.json").write_text(unidist("status", "run", "--json"))


def portable(member):
    """Leave out a file's owner, and the export's links to the images."""
    return None if member.issym() else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def record(folder, archive):
    folder.mkdir(parents=True)
    os.chdir(folder)
    write_configs()
    write_model()
    train_here()
    unidist("run", "run.yaml")
    write_answers()
    train_here(last_step=3)
    with suppress(AssertionError, KeyboardInterrupt):
        unidist("train", "halted.yaml")
    assert list(Path("halted").glob("stages/unified/*/checkpoints/step-*"))
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        tar.add(".", filter=portable)


if __name__ == "__main__":
    record(*(Path(argument).resolve() for argument in sys.argv[1:]))
