"""Boxes whose label a classifier contradicts. Each is judged by one that was fitted on other images."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from unidist.completion.overlaps import overlaps
from unidist.completion.suggestions import Suggestion
from unidist.data.labels import printed_names
from unidist.data.table import Annotations, Detections, Floats, Indices, count_earlier

Features = NDArray[np.float32]

_FOLDS = 5
_FEATURE_SCALE, _COMPANY_SCALE = 3, 2  # On unit vectors, the usual penalty leaves a classifier too unsure.
_MOST_EXAMPLES = 400  # of a label, in one fit; so the cost grows no faster than the boxes
_FEWEST_EXAMPLES = 3
_SHARE_THAT_IS_WRONG = 0.03  # expected of any data set
_MOST_MISTAKEN_FOR = 15  # However many labels there are, people mix a label up with only so many.
_LISTED_FROM = 0.1


def detector_scores(split: Annotations, found: Detections, classes: int) -> Features:
    """Return (boxes, classes): the best score that a detector gives each of its classes on each box."""
    pairs = overlaps(found, split.boxes)
    scores = np.zeros((len(split.boxes), classes), np.float32)
    np.maximum.at(scores, (pairs.box, found.label[pairs.detection]), found.score[pairs.detection])
    return scores


def held_out_probabilities(
    features: Features, label: Indices, image: Indices, labels: int, learnt: int | None = None
) -> Floats:
    """Return (boxes, labels): what each box is, by a classifier that has seen no box of its image.

    Only the first `learnt` boxes are fitted on, by default all. The others have no effect on what those are taken for.
    A box is given its own label if the other images have too few examples of that to go by.
    """
    from sklearn.linear_model import LogisticRegression

    random = np.random.default_rng(0)
    features = np.hstack([_FEATURE_SCALE * features, _COMPANY_SCALE * _company(label, image, labels)])
    fold = image % _FOLDS
    fold[:learnt] = random.permutation(image[:learnt].max(initial=0) + 1)[image[:learnt]] % _FOLDS
    logits = np.full((len(label), labels), -np.inf)
    for held_out in range(_FOLDS):
        rows, judged = random.permutation(np.flatnonzero(fold[:learnt] != held_out)), np.flatnonzero(fold == held_out)
        examples = np.bincount(label[rows], minlength=labels)
        (known,) = np.nonzero(examples >= _FEWEST_EXAMPLES)
        rows = rows[(count_earlier(label[rows, None]) < _MOST_EXAMPLES) & np.isin(label[rows], known)]
        if len(known) > 1 and len(judged):
            classifier = LogisticRegression(max_iter=300, tol=1e-3).fit(features[rows], label[rows])
            commoner = np.maximum(examples[known] / _MOST_EXAMPLES, 1)  # than the classifier has seen them to be
            logits[np.ix_(judged, known)] = classifier.predict_log_proba(features[judged]) + np.log(commoner)
    (unjudged,) = np.nonzero(np.isinf(logits[np.arange(len(label)), label]))
    logits[unjudged] = np.where(np.arange(labels) == label[unjudged, None], 0, -np.inf)
    return softmax(logits, axis=1)


def _company(label: Indices, image: Indices, labels: int) -> Features:
    """Return (boxes, labels): the other labels in each box's image, as a unit vector. A fork is rare among zebras."""
    images, image = np.unique(image, return_inverse=True)
    counts = np.zeros((len(images), labels), np.float32)
    np.add.at(counts, (image, label), 1)
    others = counts[image]
    others[np.arange(len(label)), label] -= 1
    return np.sqrt(others / np.maximum(others.sum(axis=1, keepdims=True), 1))


def chance_of_error(probabilities: Floats, label: Indices) -> Floats:
    """Return the chance that each label is wrong, by Bayes' rule."""
    of_given = probabilities[np.arange(len(label)), label]
    if_wrong = _SHARE_THAT_IS_WRONG * (1 - of_given) / np.clip(probabilities.shape[1] - 1, 1, _MOST_MISTAKEN_FOR)
    return if_wrong / (if_wrong + (1 - _SHARE_THAT_IS_WRONG) * of_given)


def wrong_labels(split: Annotations, rows: Indices, probabilities: Floats) -> Iterator[Suggestion]:
    """Yield a suggestion for each doubtful one of the boxes in `rows`, given their `held_out_probabilities`."""
    boxes, names = split.boxes, printed_names(split.labels)
    chances, likeliest = chance_of_error(probabilities, boxes.label[rows]), probabilities.argmax(axis=1)
    is_doubtful = (chances >= _LISTED_FROM) | (probabilities.max(axis=1) > 0.5)
    for position in np.flatnonzero(is_doubtful & (likeliest != boxes.label[rows])):
        row = rows[position]
        both = names[boxes.label[row]], names[likeliest[position]]
        yield Suggestion.about(split, boxes.image[row], boxes.xywh[row], "wrong-label", both, chances[position])
