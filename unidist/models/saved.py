"""A model's files: safetensors and JSON, so loading one never runs code."""

from dataclasses import dataclass

import safetensors.torch
from torch import Tensor

from unidist.errors import InputError
from unidist.models import CONFIG, WEIGHTS
from unidist.models.architecture import Architecture
from unidist.models.cascade_rcnn.model import CascadeRCNN
from unidist.parsing.json_files import json_bytes, read_versioned_json
from unidist.storage import Location

FORMAT = 1


@dataclass(frozen=True)
class ModelConfig:
    format: int
    classes: int
    architecture: Architecture


def tensor_bytes(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})


def save_model(model: CascadeRCNN, folder: Location) -> None:
    (folder / WEIGHTS).write(tensor_bytes(model.state_dict()))
    (folder / CONFIG).write(json_bytes(ModelConfig(FORMAT, model.roi_heads.num_classes, model.architecture)))


def read_model_config(folder: Location) -> ModelConfig:
    return read_versioned_json(folder / CONFIG, ModelConfig, "a model's config", FORMAT)


def load_model(folder: Location) -> CascadeRCNN:
    config = read_model_config(folder)
    model = CascadeRCNN(config.architecture, config.classes)
    try:
        model.load_state_dict(safetensors.torch.load((folder / WEIGHTS).read()))
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise InputError(f"{folder / WEIGHTS}: these are not the weights of this model: {error}") from error
    return model
