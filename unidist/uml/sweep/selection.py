"""Choosing among fits by k-NN accuracy, and saying how sure that is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec
import numpy as np

from unidist.data.table import Flags, Floats
from unidist.uml.examples.table import Examples, Texts
from unidist.uml.neighbours import diversity, nearest, winners
from unidist.uml.sweep.methods import Fit

Candidate = TypeVar("Candidate")

_CONFIDENCE = 0.95
_RESAMPLES = 10_000


class Choice(msgspec.Struct, frozen=True):
    """The best way to use one fit, on one validation set."""

    accuracy: float
    identity_share: float
    neighbours: int


class Estimate(msgspec.Struct, frozen=True):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float
    examples: int


@dataclass(frozen=True)
class Classifier:
    """k-NN among the training examples, or among a prototype for each class."""

    factor: Floats
    train: Examples
    neighbours: int
    prototypes: Floats | None = None

    @classmethod
    def of(cls, fit: Fit, train: Examples, choice: Choice) -> "Classifier":
        if fit.prototypes is not None:
            return cls(fit.factor, train, 1, fit.prototypes)
        return cls(towards_identity(fit.factor, train, choice.identity_share), train, choice.neighbours)

    @property
    def gallery(self) -> tuple[Floats, Texts]:
        """The points that vote, and their classes."""
        if self.prototypes is not None:
            return self.prototypes, np.unique(self.train.classes)
        return self.train.features @ self.factor.T, self.train.classes

    def hits_by_k(self, queries: Examples) -> Flags:
        """Return (queries, neighbours) flags: whether the vote among a query's first k neighbours is right."""
        points, of_points = self.gallery
        names, classes = np.unique(of_points, return_inverse=True)
        found = nearest(points, queries.features @ self.factor.T, self.neighbours)
        return names[winners(classes[found])] == queries.classes[:, None]

    def hits(self, queries: Examples) -> Flags:
        return self.hits_by_k(queries)[:, -1]

    def diversity(self) -> float | None:
        """Return the diversity of the training examples' neighbourhoods, if this classifier goes by those."""
        if self.prototypes is not None:
            return None
        return diversity(self.train.features @ self.factor.T, self.train.classes, self.train.domains)


def towards_identity(factor: Floats, train: Examples, share: float) -> Floats:
    """Return the factor of a mixture, in which the Euclidean metric has `share` of the training examples' spread."""
    learned = factor / np.sqrt(np.square(train.features @ factor.T).sum(axis=1).mean())
    if not share:
        return learned
    return np.linalg.cholesky((1 - share) * learned.T @ learned + share * np.eye(factor.shape[1])).T


def choose(
    fit: Fit,
    train: Examples,
    validation: Examples,
    most_neighbours: int,
    shares: Sequence[float],
) -> Choice:
    """Score every mixture of a fit with every k, and return the best."""
    shares = shares if fit.prototypes is None else (0,)
    classifiers = (Classifier.of(fit, train, Choice(0, share, most_neighbours)) for share in shares)
    accuracy = np.array([classifier.hits_by_k(validation).mean(axis=0) for classifier in classifiers])
    share, k = np.unravel_index(accuracy.argmax(), accuracy.shape)
    return Choice(float(accuracy.max()), shares[int(share)], int(k) + 1)


def best(candidates: Iterable[tuple[Choice, Candidate]]) -> tuple[Choice, Candidate] | None:
    """Return the most accurate candidate, or the first of several that are."""
    return max(candidates, key=lambda entry: entry[0].accuracy, default=None)


def accuracy(hits: Flags) -> Estimate:
    """Return the share of hits, with Wilson's interval."""
    from scipy.stats import binomtest

    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(_CONFIDENCE, "wilson")
    return Estimate(float(hits.mean()), float(low), float(high), len(hits))


def advantage(hits: Flags, other_hits: Flags) -> Estimate:
    """Return the difference of two accuracies on the same examples, with a paired bootstrap's interval."""
    count = len(hits)
    outcomes = np.bincount(hits.astype(int) - other_hits + 1, minlength=3)  # loses, ties, wins
    # Half an example more on each side: otherwise, no disagreement would pass for certainty.
    smoothed = outcomes + np.array([0.5, 0, 0.5])
    losses, _, wins = np.random.default_rng(0).multinomial(count, smoothed / smoothed.sum(), _RESAMPLES).T
    low, high = np.quantile((wins - losses) / count, [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2])
    return Estimate(float(outcomes[2] - outcomes[0]) / count, float(low), float(high), count)
