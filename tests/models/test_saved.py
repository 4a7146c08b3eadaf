import json
import re
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load, save

from unidist.errors import InputError
from unidist.models.cascade_rcnn.model import CascadeRCNN
from unidist.models.saved import load_model, save_model
from unidist.storage import locate
from unidist.training.settings import TrainConfig


@pytest.fixture
def folder(tmp_path):
    architecture = TrainConfig(preset="tiny").recipe(images=1).architecture
    save_model(CascadeRCNN(replace(architecture, norm="frozen"), 3), locate(tmp_path))
    load_model(locate(tmp_path))
    return tmp_path


def without(ending):
    return lambda data: save({name: tensor for name, tensor in load(data).items() if not name.endswith(ending)})


DAMAGED_WEIGHTS = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[:-100],
    "overwritten": lambda data: data[:100_000] + b"\xff" * 5000 + data[105_000:],
    "a layer missing": without("fc1.weight"),
    "what torch would make up missing": without("num_batches_tracked"),
    "another shape": lambda data: save(load(data) | {"mean": torch.zeros(2)}),
    "a tensor too many": lambda data: save(load(data) | {"other": torch.zeros(2)}),
}


@pytest.mark.parametrize("damage", DAMAGED_WEIGHTS)
def test_damaged_weights_are_refused_by_name(folder, damage):
    file = folder / "weights.safetensors"
    file.write_bytes(DAMAGED_WEIGHTS[damage](file.read_bytes()))
    with pytest.raises(InputError, match=re.escape(str(file))):
        load_model(locate(folder))


@pytest.mark.parametrize(
    "change", [{"backbone": "x"}, {"norm": "x"}, {"head_width": -1}, {"head_width": 64}, {"image_size": 0}]
)
def test_a_config_with_wrong_values_is_refused_by_name(folder, change):
    config = json.loads((folder / "config.json").read_text())
    config["architecture"] |= change
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"config\.json"):
        load_model(locate(folder))


@pytest.mark.parametrize("content", [b"", b'{"format": 1, "cla', b"[]", b"\xff\x00\xfe"])
def test_an_unreadable_config_is_refused_by_name(folder, content):
    (folder / "config.json").write_bytes(content)
    with pytest.raises(InputError, match=r"config\.json"):
        load_model(locate(folder))
