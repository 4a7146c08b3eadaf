"""A model's files: safetensors and JSON, so loading one never runs code."""

import json

import safetensors.torch
from torch import Tensor

from unidist.errors import InputError, SourceError, some
from unidist.models import CONFIG, WEIGHTS
from unidist.models.config import decode_model_config
from unidist.models.protocol import Model
from unidist.parsing.json_files import json_bytes
from unidist.storage import Location

_ADVICE = "Restore the model's files from a copy, or make the model again."


def tensor_bytes(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})


def save_model(model: Model, folder: Location) -> None:
    tensors = {name: tensor.to("cpu", copy=True) for name, tensor in model.weights().items()}  # Some have two names.
    (folder / WEIGHTS).write(tensor_bytes(tensors))
    (folder / CONFIG).write(json_bytes(model.config()))


def load_model(folder: Location) -> Model:
    """Read a saved model. A missing or damaged file raises an `InputError` that names it."""
    return build_model((folder / CONFIG).read(), (folder / WEIGHTS).read(), folder)


def build_model(config_file: bytes, weights: bytes, folder: Location) -> Model:
    """Build a model from the content of its files. Errors name them in `folder`."""
    config = decode_model_config(config_file, folder / CONFIG)
    family = config.family
    try:
        if family.from_config:
            model = family.from_config(config.architecture, json.loads(config_file))
        else:
            assert family.new_model is not None
            model = family.new_model(config.architecture, config.classes, "random")
    except (InputError, RuntimeError, TypeError, ValueError) as error:
        cause = f"no model of {config.architecture.title} with these sizes can be built."
        raise SourceError(folder / CONFIG, f"{cause} Check the versions of timm and transformers. {_ADVICE}") from error
    _load_weights(model, weights, folder / WEIGHTS)
    return model


def _load_weights(model: Model, weights: bytes, source: Location) -> None:
    try:
        tensors = safetensors.torch.load(weights)
    except (safetensors.SafetensorError, KeyError) as error:  # The second is for a type that torch lacks.
        raise SourceError(source, f"these weights are damaged ({error}). {_ADVICE}") from error
    # `load_state_dict` would silently make up the statistics that a frozen batch norm lacks.
    expected = {(name, tensor.shape) for name, tensor in model.weights().items()}
    found = {(name, tensor.shape) for name, tensor in tensors.items()}
    if misfits := sorted({name for name, _ in expected ^ found}):
        cause = f"these are not the weights of the model in {CONFIG}: they differ in {some(misfits, 2)}."
        raise SourceError(source, f"{cause} {_ADVICE}")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise SourceError(source, f"these weights are damaged: some are not finite. {_ADVICE}")
    model.load_weights(tensors)
