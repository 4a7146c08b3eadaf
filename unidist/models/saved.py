"""A model's files: safetensors and JSON, so loading one never runs code."""

from dataclasses import dataclass

import safetensors.torch
from torch import Tensor

from unidist.errors import InputError, SourceError, some
from unidist.models import CONFIG, WEIGHTS
from unidist.models.architecture import Architecture, Count
from unidist.models.cascade_rcnn.model import CascadeRCNN
from unidist.parsing.json_files import json_bytes, read_versioned_json
from unidist.storage import Location

FORMAT = 1
_ADVICE = "Restore the model's files from a copy, or make the model again."


@dataclass(frozen=True)
class ModelConfig:
    format: int
    classes: Count
    architecture: Architecture


def tensor_bytes(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})


def save_model(model: CascadeRCNN, folder: Location) -> None:
    (folder / WEIGHTS).write(tensor_bytes(model.state_dict()))
    (folder / CONFIG).write(json_bytes(ModelConfig(FORMAT, model.roi_heads.num_classes, model.architecture)))


def read_model_config(folder: Location) -> ModelConfig:
    return read_versioned_json(folder / CONFIG, ModelConfig, "a model's config", FORMAT)


def load_model(folder: Location) -> CascadeRCNN:
    """Read a saved model. A missing or damaged file raises an `InputError` that names it."""
    return build_model(read_model_config(folder), (folder / WEIGHTS).read(), folder / WEIGHTS)


def build_model(config: ModelConfig, weights: bytes, source: Location) -> CascadeRCNN:
    """Build a model from the content of its files. `source` is the weights file, which errors name."""
    try:
        tensors = safetensors.torch.load(weights)
    except (safetensors.SafetensorError, KeyError) as error:  # The second is for a type that torch lacks.
        raise SourceError(source, f"these weights are damaged ({error}). {_ADVICE}") from error
    try:
        model = CascadeRCNN(config.architecture, config.classes)
    except (InputError, RuntimeError) as error:
        cause = f"no model with the backbone '{config.architecture.backbone}' and these sizes can be built."
        raise SourceError(source.parent / CONFIG, f"{cause} Check the version of timm. {_ADVICE}") from error

    # `load_state_dict` would silently make up the statistics that a frozen batch norm lacks.
    expected = {(name, tensor.shape) for name, tensor in model.state_dict().items()}
    found = {(name, tensor.shape) for name, tensor in tensors.items()}
    if misfits := sorted({name for name, _ in expected ^ found}):
        cause = f"these are not the weights of the model in {CONFIG}: they differ in {some(misfits, 2)}."
        raise SourceError(source, f"{cause} {_ADVICE}")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise SourceError(source, f"these weights are damaged: some are not finite. {_ADVICE}")
    model.load_state_dict(tensors)
    return model
