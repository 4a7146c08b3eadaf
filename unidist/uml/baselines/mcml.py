"""Maximally Collapsing Metric Learning."""

from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from sklearn.utils import check_scalar

from unidist.data.table import Floats
from unidist.uml.baselines.base import Baseline, distance_blocks, scatter
from unidist.uml.solvers.oracle import Reals


class MCML(Baseline):
    """A metric under which each class comes as near as it can to being one point, far from the others.

    An example picks another with a chance in proportion to exp(-squared distance). This minimises the mean
    Kullback-Leibler divergence of those chances from even chances within the example's class.

    Parameters
    ----------
    penalty : float
        The weight of tr M, which the paper does not have.
    max_iter, tol : int, float
        It stops after this many steps, or when ten steps gain less than this share of the objective.

    References
    ----------
    Globerson and Roweis, "Metric Learning by Collapsing Classes", NIPS 2005.
    """

    def __init__(self, penalty: float = 0, *, max_iter: int = 200, tol: float = 1e-3) -> None:
        self.penalty = penalty
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        check_scalar(self.penalty, "penalty", Real, min_val=0)
        examples, classes = self._checked(X, y)
        peers = np.bincount(classes)[classes] - 1
        counts = (peers > 0) / len(examples)  # An example that is alone in its class has nothing to pick.

        def objective(factor: Reals) -> tuple[float, Reals]:
            value, by_metric = self.penalty * np.square(factor).sum(), self.penalty * np.eye(len(factor))
            for rows, distances in distance_blocks(examples @ factor.T):
                is_other = rows[:, None] != np.arange(len(examples))
                ideal: Floats = (is_other & (classes[rows, None] == classes)) / peers[rows, None].clip(min=1)
                logits = np.where(is_other, -distances, -np.inf)
                total = logsumexp(logits, axis=1)
                value += counts[rows] @ ((ideal * distances).sum(axis=1) + total - np.log(peers[rows].clip(min=1)))
                by_metric += scatter(examples, rows, counts[rows, None] * (ideal - np.exp(logits - total[:, None])))
            return float(value), 2 * factor @ by_metric

        spread = np.sqrt(examples.var(axis=0).sum()) or 1
        self.components_ = self._minimise(objective, np.eye(examples.shape[1]) / spread)
        return self
