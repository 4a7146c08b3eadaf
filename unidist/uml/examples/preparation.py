"""Normalisation and PCA, fitted on training examples alone."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from unidist.data.table import Floats
from unidist.errors import InputError
from unidist.uml.examples.table import Examples, Features
from unidist.uml.settings import Normalisation


@dataclass(frozen=True)
class Preparation:
    """Training examples come out centred, with a mean squared length of 1, so that one grid suits all data.

    Nothing is whitened: that ruins the Euclidean baseline, and so would fake a win over it.
    """

    normalisation: Normalisation
    mean: Floats  # (d,)
    axes: Floats  # (dimensions, d)

    @classmethod
    def fit(cls, features: Features, wanted: Literal["auto"] | Normalisation, dimensions: int) -> Self:
        normalisation = _suitable_normalisation(features) if wanted == "auto" else wanted
        points = _normalised(features, normalisation)
        mean = points.mean(axis=0)
        _, spreads, axes = np.linalg.svd(points - mean, full_matrices=False)
        kept = min(dimensions, int((spreads > np.finfo(np.float32).eps * np.linalg.norm(points)).sum()))
        if not kept:
            raise InputError(
                f"features.normalise: after `{normalisation}`, all training examples are the same. Choose `none`."
            )
        return cls(normalisation, mean, axes[:kept] / np.sqrt(np.square(spreads[:kept]).sum() / len(points)))

    def __call__(self, features: Features) -> Floats:
        return (_normalised(features, self.normalisation) - self.mean) @ self.axes.T

    def applied(self, examples: Examples) -> Examples:
        return replace(examples, features=self(examples.features))


def _suitable_normalisation(features: Features) -> Normalisation:
    are_counts = (features >= 0).all() and (features == features.round()).all()
    return "sqrt" if are_counts else "l2"


def _normalised(features: Features, normalisation: Normalisation) -> Floats:
    points = features.astype(float)
    if normalisation != "none":
        lengths = np.linalg.norm(points, ord=2 if normalisation == "l2" else 1, axis=1, keepdims=True)
        points /= np.where(lengths > 0, lengths, 1)
    return np.sign(points) * np.sqrt(np.abs(points)) if normalisation == "sqrt" else points
