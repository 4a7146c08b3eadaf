"""The optimisation problem, in the coordinates in which both solvers work."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from unidist.data.table import Floats, Indices
from unidist.uml.solvers.oracle import Reals, replace_by_coefficients

_ROWS_PER_BLOCK = 256
_MOST_IN_ONE_BLOCK = 2048  # examples. Symmetry then halves the products.


class Violation(NamedTuple):
    """The worst rankings of all queries, at one metric."""

    slacks: Floats  # (2,): the means of the paper's xi and xi+
    losses: Floats  # (2,): their parts that do not depend on the metric
    pull: Reals  # (n, m): the Laplacian of the coefficients, over n, times the operand


class Rankings:
    """What each example's neighbours should be. Examples must be sorted by class, and then by domain."""

    def __init__(self, classes: Indices, domains: Indices, k: int, k_diverse: int, eta: float) -> None:
        cells = classes * (domains.max() + 1) + domains
        ends = [np.searchsorted(keys, keys, side) for keys in (classes, cells) for side in ("left", "right")]
        self._spans = np.stack(ends, axis=1)
        self._gain = np.arange(min(k, len(classes)) + 1) / k
        self._diversity_gain = expit(np.arange(min(k_diverse, len(classes)) + 1) / (k_diverse * eta))

    def violation(self, points: Reals, weights: Floats, operand: Reals) -> Violation:
        """Find the worst rankings among `points`, (n, r), a block of rows at a time, so that memory grows with n."""
        count = len(points)
        lengths = np.einsum("ij,ij->i", points, points)
        height = count if count <= _MOST_IN_ONE_BLOCK else _ROWS_PER_BLOCK
        sums, degrees, pull = np.zeros((2, 2)), np.zeros(count), np.zeros_like(operand)
        for first in range(0, count, height):
            rows = slice(first, first + height)
            # A query's coefficients sum to zero, so its own length counts neither here nor in its degree.
            block = points[rows] @ points.T
            block *= -2
            block += lengths
            sums += replace_by_coefficients(block, first, self._spans, self._gain, self._diversity_gain, weights)
            degrees += block.sum(axis=0)
            if height == count:
                pull -= (block + block.T) @ operand
            else:
                pull[rows] -= block @ operand
                pull -= block.T @ operand[rows]
        pull += degrees.astype(operand.dtype)[:, None] * operand
        return Violation(sums[:, 0] / count, sums[:, 1] / count, pull / count)


@dataclass(frozen=True)
class MetricProblem:
    """Minimise penalty * tr W + weights . slacks, which is F / C1, over positive semidefinite W."""

    examples: Floats  # (n, d), on their principal axes, with a mean squared length of 1
    rankings: Rankings
    weights: Floats  # 1 and C2 / C1
    penalty: float
    trace: float | None  # if given, tr W is held at this

    @cached_property
    def variances(self) -> Floats:
        return np.square(self.examples).mean(axis=0)

    @cached_property
    def value_at_zero(self) -> float:
        """The objective at W = 0, where every ranking is the worst. A fixed trace is still paid for."""
        return self.value(np.zeros((1, self.examples.shape[1]))) + self.penalty * (self.trace or 0)

    def value(self, factor: Reals) -> float:
        """Return the objective at W = factor.T @ factor, in double precision."""
        points = self.examples @ factor.T
        slacks = self.rankings.violation(points, self.weights, points[:, :0]).slacks
        return float(self.penalty * np.square(factor, dtype=float).sum() + self.weights @ slacks)
