"""Costs that follow from distances between pairs of labels: `distortion` (Eq. 5) and `text`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unidist.data.labels import Label
from unidist.data.names import differ_in_detail, same, words_of
from unidist.data.table import Floats
from unidist.labelspace import Group
from unidist.labelspace.costs.evidence import pairs_across_datasets


@dataclass(frozen=True)
class PairCost:
    """A group costs the sum of its pairs' costs, times 2 / size.

    For half the squared distance to the group's mean that is an identity. For `text` it makes the
    cost for each class saved the mean distance between the names.
    """

    pair_costs: Floats  # (labels, labels), symmetric, with a zero diagonal

    def __call__(self, groups: list[Group]) -> list[float]:
        return [float(self.pair_costs[np.ix_(group, group)].sum()) / len(group) for group in groups]

    def pairs(self, labels: Sequence[Label], tau: float) -> list[Group]:
        """Return the pairs of labels from different data sets that cost at most tau."""
        return pairs_across_datasets(self.pair_costs <= tau, labels)


def distortion_cost(products: Floats) -> PairCost:
    """Return the cost of Eq. 5. `products[a, b]` is the mean, over boxes and stages, of a's logit times b's."""
    squares = products.diagonal()
    return PairCost(np.maximum(squares[:, None] + squares - 2 * products, 0) / 4)


def text_cost(names: Sequence[str], vectors: Floats) -> PairCost:
    """Return the cosine distance between the names' unit vectors, or the greatest where those cannot tell.

    A name whose vector is zero matches only itself.
    """
    known = vectors.any(axis=1)
    can_tell = known[:, None] & known & ~differ_in_detail(names)
    distances = np.where(can_tell, np.maximum(1 - vectors @ vectors.T, 0), 2.0)
    return PairCost(np.where(same([" ".join(words_of(name)) or name for name in names]), 0.0, distances))
