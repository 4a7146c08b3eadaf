"""Changing a model's label space. A class is one row of each stage's classifier, and nothing else."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unidist.models.cascade_rcnn.model import CascadeRCNN

CLASSIFIER = ".cls_score."  # in the names of its tensors


def merge_rows(model: CascadeRCNN, groups: Sequence[Sequence[int]]) -> CascadeRCNN:
    """Return the model whose class k has, in every stage, the mean of the rows `groups[k]`."""
    merged = {
        name: torch.stack([rows[list(group)].mean(dim=0) for group in groups])
        for name, rows in _classifiers(model).items()
    }
    return _with_classifiers(model, len(groups), merged)


def append_rows(model: CascadeRCNN, other: CascadeRCNN) -> CascadeRCNN:
    """Return `model` with the classes of `other` appended. The two must differ only in their classes."""
    added = _classifiers(other)
    joined = {name: torch.cat([rows, added[name]]) for name, rows in _classifiers(model).items()}
    return _with_classifiers(model, model.roi_heads.num_classes + other.roi_heads.num_classes, joined)


def with_new_rows(model: CascadeRCNN, classes: int) -> CascadeRCNN:
    """Return `model`, frozen, with untrained classifiers for `classes` new classes in place of the old ones."""
    result = _with_classifiers(model, classes, _classifiers(CascadeRCNN(model.architecture, classes)))
    for name, parameter in result.named_parameters():
        parameter.requires_grad_(CLASSIFIER in name)
    return result


def _classifiers(model: CascadeRCNN) -> dict[str, Tensor]:
    """Return the weights and biases of every stage's classifier, by name."""
    return {name: tensor for name, tensor in model.state_dict().items() if CLASSIFIER in name}


def _with_classifiers(model: CascadeRCNN, classes: int, classifiers: dict[str, Tensor]) -> CascadeRCNN:
    result = CascadeRCNN(model.architecture, classes)
    result.load_state_dict(model.state_dict() | classifiers)
    return result
