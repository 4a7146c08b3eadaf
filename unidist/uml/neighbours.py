"""k-NN for every k at once, and the diversity of neighbourhoods."""

import numpy as np
from numpy.typing import ArrayLike

from unidist.data.table import Floats, Indices
from unidist.uml.examples.table import Texts

_QUERIES_PER_BLOCK = 512


def nearest(gallery: Floats, queries: Floats, count: int) -> Indices:
    """Return (queries, count) rows of the gallery, nearest first."""
    count = min(count, len(gallery))
    lengths = np.square(gallery).sum(axis=1)
    found = np.empty((len(queries), count), int)
    for first in range(0, len(queries), _QUERIES_PER_BLOCK):
        rows = slice(first, first + _QUERIES_PER_BLOCK)
        distances = lengths - 2 * queries[rows] @ gallery.T
        unordered = np.argpartition(distances, count - 1, axis=1)[:, :count]
        order = np.argsort(np.take_along_axis(distances, unordered, axis=1), axis=1, kind="stable")
        found[rows] = np.take_along_axis(unordered, order, axis=1)
    return found


def winners(votes: Indices) -> Indices:
    """Return the commonest class among each query's first k neighbours, for every k. A tie goes to the nearest.

    `votes` holds the neighbours' classes, nearest first. It and the result are (queries, neighbours).
    """
    queries = np.arange(len(votes))
    tallies = np.zeros_like(votes)  # the votes for each neighbour's class
    chosen = np.empty_like(votes)
    for k in range(votes.shape[1]):
        tallies += votes == votes[:, k, None]
        chosen[:, k] = votes[queries, tallies[:, : k + 1].argmax(axis=1)]
    return chosen


def usual_cut_off(classes: ArrayLike, domains: ArrayLike) -> int:
    """Return the paper's k and k': the number of examples of a class in a domain. Where that varies, the median."""
    return int(np.median(np.unique(np.array([classes, domains]), axis=1, return_counts=True)[1]))


def diversity(points: Floats, classes: Texts, domains: Texts) -> float:
    """Return the paper's Eq. 9: the mean share of other domains among an example's k' nearest of its own class."""
    count = usual_cut_off(classes, domains)
    shares = []
    for name in np.unique(classes):
        members, homes = points[classes == name], domains[classes == name]
        if len(members) > 1:
            neighbours = nearest(members, members, count + 1)[:, 1:]
            shares.append((homes[neighbours] != homes[:, None]).mean(axis=1))
    return float(np.concatenate(shares).mean()) if shares else 0.0
