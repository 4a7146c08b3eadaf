"""Which image fills a slot of a training batch. It depends on the generator alone, so training can resume."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unidist.data.table import Boxes, Flags, Floats

BACKGROUND_SHARE = 0.25
_FEWEST_OBJECTS, _HEAVIEST = 10, 8  # A few wrong boxes of a very rare label must not steer a training.


class Draw(NamedTuple):
    dataset: int  # its position
    image: int  # its row


def image_weights(boxes: Boxes, image_count: int, *, class_aware: bool) -> Floats:
    """Return each image's weight within its data set, which is 0 for an image without boxes.

    With `class_aware` it is the sum, over the image's classes, of 1 / (number of images with that class).
    """
    pairs = np.unique(boxes.label.astype(np.int64) * image_count + boxes.image)
    label, image = np.divmod(pairs, image_count)
    weights = np.bincount(image, 1 / np.bincount(label)[label], image_count)
    return (weights if class_aware else weights > 0).astype(np.float64)


def rarity_weights(objects: Boxes, label_count: int) -> Floats:
    """Return what an object of each label counts for: one over the root of their number, such that the mean is 1."""
    weights = np.bincount(objects.label, minlength=label_count).clip(min=_FEWEST_OBJECTS) ** -0.5
    return np.minimum(weights / weights[objects.label].mean(), _HEAVIEST)


def with_backgrounds(weights: Floats, is_background: Flags, most: float) -> Floats:
    """Give each background the mean weight of the images with boxes, or less if they would get too many draws.

    `most` is the largest share of the draws that the backgrounds may have together, below 1.
    """
    total, count = weights.sum(), int(is_background.sum())
    each = min(total / np.count_nonzero(weights), total * most / (1 - most) / max(count, 1))
    return np.where(is_background, each, weights)


class Sampler:
    """Draws data sets by share, and images by weight, with replacement."""

    def __init__(self, weights: Sequence[Floats], shares: Sequence[float]) -> None:
        self._shares = None if len(set(shares)) == 1 else np.divide(shares, sum(shares))
        self._cumulative = [np.cumsum(of_dataset) for of_dataset in weights]

    def draw(self, random: np.random.Generator) -> Draw:
        dataset = int(random.choice(len(self._cumulative), p=self._shares))
        cumulative = self._cumulative[dataset]
        return Draw(dataset, int(np.searchsorted(cumulative, random.random() * cumulative[-1], side="right")))
