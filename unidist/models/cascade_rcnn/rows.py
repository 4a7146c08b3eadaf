"""Changing a model's label space. A class is one row of each stage's classifier, and nothing else."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from unidist.models.cascade_rcnn.model import CascadeRCNN

_CLASSIFIER = ".cls_score."


def merge_rows(model: CascadeRCNN, groups: Sequence[Sequence[int]]) -> CascadeRCNN:
    """Return the model whose class k has, in every stage, the mean of the rows `groups[k]`."""
    return _with_rows(model, len(groups), lambda _, rows: torch.stack([rows[list(own)].mean(dim=0) for own in groups]))


def append_rows(model: CascadeRCNN, other: CascadeRCNN) -> CascadeRCNN:
    """Return `model` with the classes of `other`, which differs from it only in those, after its own."""
    classes, more = model.roi_heads.num_classes + other.roi_heads.num_classes, other.state_dict()
    return _with_rows(model, classes, lambda name, rows: torch.cat([rows, more[name]]))


def with_new_rows(model: CascadeRCNN, classes: int) -> CascadeRCNN:
    """Return `model`, frozen, under a classifier that is yet to be trained."""
    fresh = CascadeRCNN(model.architecture, classes).state_dict()
    result = _with_rows(model, classes, lambda name, _: fresh[name])
    for name, parameter in result.named_parameters():
        parameter.requires_grad_(_CLASSIFIER in name)
    return result


def _with_rows(model: CascadeRCNN, classes: int, change: Callable[[str, Tensor], Tensor]) -> CascadeRCNN:
    result = CascadeRCNN(model.architecture, classes)
    result.load_state_dict(
        {name: change(name, own) if _CLASSIFIER in name else own for name, own in model.state_dict().items()}
    )
    return result
