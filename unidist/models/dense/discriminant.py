"""A classifier in closed form, by linear discriminant analysis, for the head to start from."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MARGIN = 2.0  # the logit of a class's mean. The means of all classes together have 0.
_TINY = 1e-3

Parts = Iterable[tuple[Tensor, Tensor]]  # each with some objects' (n, width) features and (n,) classes


def discriminant_rows(parts: Parts, classes: int, width: int) -> tuple[Tensor, Tensor]:
    """Return (classes, width) weights and (classes,) biases, which are 0 for a class without examples.

    The covariance that all classes share is shrunk half way to a sphere, since objects may be fewer than features.
    """
    counts, sums, products = torch.zeros(classes), torch.zeros(classes, width), torch.zeros(width, width)
    for features, labels in parts:
        counts += labels.bincount(minlength=classes)
        sums.index_add_(0, labels, features)
        products += features.T @ features
    is_seen = (counts > 0)[:, None]
    means = sums / counts.clamp(min=1)[:, None]
    centre = means.sum(dim=0) / is_seen.sum().clamp(min=1)
    covariance = (products - sums.T @ means) / counts.sum().clamp(min=1)
    covariance += torch.eye(width) * covariance.diagonal().mean().clamp(min=_TINY)
    offsets = (means - centre) * is_seen
    weights = torch.linalg.solve(covariance, offsets.T).T
    weights *= _MARGIN / (weights * offsets).sum(dim=1, keepdim=True).clamp(min=1)
    return weights, -weights @ centre


def rows_by_dataset(datasets: Iterable[Parts], classes: int, width: int) -> tuple[Tensor, Tensor]:
    """Return each class's mean of the `discriminant_rows` of the data sets that have it.

    One discriminant for all would mostly tell the data sets apart.
    """
    weights, biases = map(torch.stack, zip(*(discriminant_rows(own, classes, width) for own in datasets), strict=True))
    counts = weights.any(dim=2).sum(dim=0).clamp(min=1)
    return weights.sum(dim=0) / counts[:, None], biases.sum(dim=0) / counts
