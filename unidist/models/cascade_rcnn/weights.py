"""Starting from someone else's weights: timm's, torch's, or a checkpoint of detectron2's model zoo."""

import io
import pickle
from collections.abc import Iterable
from typing import Any

import numpy as np
import safetensors.torch
import torch
from detectron2.checkpoint.c2_model_loading import convert_c2_detectron_names
from torch import Tensor

from unidist.errors import InputError
from unidist.models.cascade_rcnn.model import CascadeRCNN
from unidist.storage import Location

_BACKBONE = "backbone.bottom_up."
_PARTS_OF_ARRAYS = {
    "numpy": {"ndarray", "dtype"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "collections": {"OrderedDict"},
    "_codecs": {"encode"},
}


class _ArraysOnly(pickle.Unpickler):
    """Reads the model zoo's pickles, and refuses any that would run code other than to build arrays."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if name not in _PARTS_OF_ARRAYS.get(module, ()):
            raise pickle.UnpicklingError(f"it holds {module}.{name}, and only arrays are loaded")
        return super().find_class(module, name)


def load_starting_weights(model: CascadeRCNN, file: Location) -> str:
    """Load every tensor that fits by name and shape, except the classifiers. Return a summary for the log."""
    wanted = model.state_dict()
    fitting, unused = {}, []
    tensors, has_folded_statistics = _read(file)
    for name, tensor in tensors.items():
        # A file may hold a whole detector, or a backbone alone.
        spellings = (name, _BACKBONE + name, f"{_BACKBONE}body.{name}")
        key = next((key for key in spellings if key in wanted and wanted[key].shape == tensor.shape), None)
        if key is None or model.is_classifier(key) or key in ("mean", "deviation"):
            unused.append(name)
        else:
            fitting[key] = tensor
    backbone = [name for name, _ in model.named_parameters() if name.startswith(_BACKBONE)]
    if missing := [name for name in backbone if name not in fitting]:
        raise InputError(
            f"{file}: these are not weights of the backbone '{model.architecture.backbone}': {len(missing)} of its "
            f"{len(backbone)} tensors are missing, such as {missing[0].removeprefix(_BACKBONE)}. Check train.backbone; "
            "detectron2's model zoo needs one such as detectron2/R50."
        )
    statistics = [name for name in wanted if name.endswith("running_var")]
    if not has_folded_statistics and not fitting.keys() >= set(statistics):
        raise InputError(
            f"{file}: these weights have no batch norm statistics. A model with GroupNorm cannot be loaded: choose one "
            "without GN in its name. To go on from a run, set train.start instead."
        )
    model.load_state_dict(fitting, strict=False)
    fresh = (name for name, _ in model.named_parameters() if name not in fitting)
    return f"Loaded {len(fitting)} tensors of {file}. Not loaded: {_layers(fresh)}. Not used: {_layers(unused)}."


def _read(file: Location) -> tuple[dict[str, Tensor], bool]:
    """Also return whether batch norm's statistics are folded into the weights, as Caffe2's are."""
    data = file.read()
    try:
        if file.suffix == ".safetensors":
            return safetensors.torch.load(data), False
        if file.suffix != ".pkl":
            content = torch.load(io.BytesIO(data), "cpu", weights_only=True)
            return _tensors(content.get("model") or content.get("state_dict") or content), False
        content = _ArraysOnly(io.BytesIO(data), encoding="latin1").load()
        tensors = _tensors(content.get("model") or content.get("blobs") or content)
        if content.get("__author__") == "torchvision":
            raise InputError(
                f"{file}: torchvision's ResNet has other strides and colours than detectron2's. Use the zoo's "
                "MSRA file, or a timm backbone."
            )
        if content.get("__author__", "Caffe2") != "Caffe2":
            return tensors, False
        weights = {name: tensor for name, tensor in tensors.items() if not name.endswith("_momentum")}
        return convert_c2_detectron_names(weights)[0], not any("_gn_" in name for name in weights)
    except InputError:
        raise
    except Exception as error:  # A damaged file makes each reader raise many unrelated types.
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise InputError(f"{file}: these are not weights as .safetensors, .pth or .pkl ({cause}).") from error


def _tensors(values: dict[str, Any]) -> dict[str, Tensor]:
    return {
        name.removeprefix("module."): torch.tensor(value) if isinstance(value, np.ndarray) else value
        for name, value in values.items()
        if isinstance(value, Tensor | np.ndarray)
    }


def _layers(names: Iterable[str]) -> str:
    """List the layers that these tensors belong to, counting a layer's numbered copies as one."""
    layers = []
    for name in names:
        path = [part for part in name.split(".")[:-1] if not part.isdigit()]
        layers.append(".".join(path) or name)
    return ", ".join(dict.fromkeys(layers)) or "nothing"
