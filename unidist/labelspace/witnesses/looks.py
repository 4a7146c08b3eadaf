"""The witness that compares what two labels' boxes look like, by a frozen model's embeddings of their crops."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unidist.data.labels import Label, references
from unidist.data.table import Columns, Flags, Floats, Indices
from unidist.labelspace.witnesses.jury import Witness

WEIGHTS = (-0.8, 2.2, 3.4)  # of `Looks.features`
FEWEST_IMAGES = 3

_SHARP_SIDE = 64  # pixels; a smaller crop is blurred when it is scaled up
_ALIKE = 0.85  # the similarity that is typical of a borderline pair
_WEAKEST_RIVAL = 0.75  # A label without a rival is held against this similarity.
_LEAST_LEAD = 0.02  # over every rival, of a pair that is sure


@dataclass(frozen=True)
class CropEmbeddings(Columns):
    label: Indices  # a position among all data sets' labels
    image: Indices  # equal for one label's crops of one image
    side: Floats  # of a square of the crop's area, in the image's pixels
    vector: Floats  # (n, d), of length 1


@dataclass(frozen=True)
class Looks:
    """Each is (labels, labels)."""

    similarity: Floats  # 1 if two labels' crops are as alike as those within each; NaN for a label with too few
    rival: Floats  # the best similarity that either label has with another label of the other's data set
    images: Indices  # the fewer of the two labels' images

    @property
    def features(self) -> Floats:
        """(labels, labels, 3): a constant, the similarity and its lead over the rivals, all damped for few images."""
        lead = self.similarity - np.maximum(self.rival, _WEAKEST_RIVAL)
        parts = [np.ones_like(lead), 10 * (self.similarity.clip(0.6, 1) - _ALIKE), 10 * lead.clip(-0.1, 0.1)]
        reliability = np.where(np.isnan(self.similarity), 0, self.images / (self.images + 2))
        return np.nan_to_num(np.stack(parts, axis=-1)) * reliability[..., None]

    @property
    def sure_pairs(self) -> Flags:
        """Whether two labels look alike, and each clearly more like the other than like any rival."""
        return (self.similarity > _ALIKE - _LEAST_LEAD) & (self.similarity > self.rival + _LEAST_LEAD)


def compare_looks(crops: CropEmbeddings, labels: Sequence[Label]) -> Looks:
    """Compare all labels' crops.

    The similarity of two labels is the mean cosine between their crops, divided by the geometric mean of the same
    figure within each. An image counts once, and never against itself: its crops share their light and background.
    """
    vectors = _without_blur(crops, len(labels))
    pairs, image_of_crop = np.unique(np.column_stack([crops.label, crops.image]), axis=0, return_inverse=True)
    by_image = _means(vectors, image_of_crop, len(pairs))
    label_of_image = pairs[:, 0]
    images = np.bincount(label_of_image, minlength=len(labels))
    centres = _means(by_image, label_of_image, len(labels))

    with_itself = np.bincount(label_of_image, (by_image**2).sum(axis=1), len(labels))
    within = ((images[:, None] * centres) ** 2).sum(axis=1) - with_itself
    within = within / np.maximum(images * (images - 1), 1)
    spread = np.sqrt(np.where((images >= FEWEST_IMAGES) & (within > 0), within, np.nan))
    similarity = centres @ centres.T / np.outer(spread, spread)
    return Looks(similarity, _rivals(similarity, labels), np.minimum.outer(images, images))


def looks_witness(looks: Looks, labels: Sequence[Label]) -> Witness:
    abstains = {}
    for label, name in enumerate(references(labels)):
        if np.isnan(looks.similarity[label, label]):
            is_scarce = looks.images[label, label] < FEWEST_IMAGES
            fault = f"are from fewer than {FEWEST_IMAGES} images" if is_scarce else "have nothing in common"
            abstains[label] = f"those of {name} {fault}"
    return Witness("crops", looks.similarity, looks.features @ WEIGHTS, abstains)


def _without_blur(crops: CropEmbeddings, labels: int) -> Floats:
    """Take out the direction in which a label's crops change as they get smaller. Along it, all blurs look alike."""
    blur = np.maximum(np.log2(_SHARP_SIDE / crops.side), 0)[:, None]
    blur_within_label = blur - _means(blur, crops.label, labels)[crops.label]
    direction = _unit(blur_within_label.T @ crops.vector)
    return _unit(crops.vector - crops.vector @ direction.T @ direction)


def _rivals(similarity: Floats, labels: Sequence[Label]) -> Floats:
    known = np.nan_to_num(similarity)
    datasets = np.array([label.dataset for label in labels])
    rival = np.zeros_like(known)
    for dataset in np.unique(datasets):
        candidates = known[:, datasets == dataset]
        ranked = np.sort(np.pad(candidates, ((0, 0), (1, 0))), axis=1)
        second_best, best = ranked[:, -2:-1], ranked[:, -1:]
        rival[:, datasets == dataset] = np.where(candidates >= best, second_best, best)
    return np.maximum(rival, rival.T)


def _means(rows: Floats, group: Indices, groups: int) -> Floats:
    sums = np.zeros((groups, rows.shape[1]))
    np.add.at(sums, group, rows)
    return sums / np.maximum(np.bincount(group, minlength=groups), 1)[:, None]


def _unit(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
