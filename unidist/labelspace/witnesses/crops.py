"""The witness that compares what two labels' boxes look like."""

from collections.abc import Sequence

import numpy as np

from unidist.data.labels import Label, references
from unidist.data.table import Flags, Floats
from unidist.labelspace.witnesses.appearance import FEWEST_IMAGES, Appearance
from unidist.labelspace.witnesses.votes import Witness, best_alternatives

WEIGHTS = (-0.5, 2.3, 3.4)  # of `crop_features`

_ALIKE = 0.85  # the similarity that is typical of a borderline pair
_WEAKEST_ALTERNATIVE = 0.75  # A label without another partner is held against this.
_LEAST_LEAD = 0.02  # over every alternative, of a pair that is sure


def crops_witness(appearance: Appearance, labels: Sequence[Label]) -> Witness:
    abstains = {}
    for label, name in enumerate(references(labels)):
        if appearance.images[label] < FEWEST_IMAGES:
            abstains[label] = f"{name} is seen in fewer than {FEWEST_IMAGES} images"
        elif np.isnan(appearance.cohesions[label]):
            abstains[label] = f"those of {name} have nothing in common"
    return Witness("crops", appearance.similarity, crop_features(appearance, labels) @ WEIGHTS, abstains)


def crop_features(appearance: Appearance, labels: Sequence[Label]) -> Floats:
    """Return (labels, labels, 3): a constant, the similarity and its lead over others, damped for few images."""
    similarity = appearance.similarity
    lead = similarity - np.maximum(best_alternatives(similarity, labels), _WEAKEST_ALTERNATIVE)
    parts = [np.ones_like(lead), 10 * (similarity.clip(0.6, 1) - _ALIKE), 10 * lead.clip(-0.1, 0.1)]
    images = np.minimum.outer(appearance.images, appearance.images)
    reliability = np.where(np.isnan(similarity), 0, images / (images + 2))
    return np.nan_to_num(np.stack(parts, axis=-1)) * reliability[..., None]


def sure_by_crops(appearance: Appearance, labels: Sequence[Label]) -> Flags:
    """Return (labels, labels): whether two labels look alike, and clearly more so than either does with another."""
    similarity = appearance.similarity
    return (similarity > _ALIKE - _LEAST_LEAD) & (similarity > best_alternatives(similarity, labels) + _LEAST_LEAD)
