"""The paper's solver: cutting planes with one global slack for each constraint, and ADMM in between.

It is slow, with an eigendecomposition for each step and d^2 numbers for each plane, but it proves its answer.
"""

from collections.abc import Iterator

import numpy as np
from numba import njit

from unidist.data.table import Floats, Indices
from unidist.uml.solvers.problem import MetricProblem

_ADMM_STEPS_PER_ROUND = 10
_ROUNDS_BEFORE_DROPPING = 20  # for a plane that carries no weight


def solve_by_cutting_planes(problem: MetricProblem, tolerance: float) -> Iterator[Floats]:
    """Yield the best factor after each round, until its value is proven within `tolerance` of the least."""
    width = problem.examples.shape[1]
    planes = _Planes(problem.weights, width)
    admm = _Admm(problem)
    best, best_value, bound = admm.factor, np.inf, -np.inf
    while True:
        points = problem.examples @ admm.factor.T
        value = problem.penalty * np.square(admm.factor).sum()
        for slack in np.flatnonzero(problem.weights).tolist():
            found = problem.rankings.violation(points, np.eye(2)[slack], problem.examples)
            planes.add(slack, found.losses[slack], -problem.examples.T @ found.pull)
            value += problem.weights[slack] * found.slacks[slack]
        if value < best_value:
            best, best_value = admm.factor, value
        yield best
        admm.suit_steps_to(best)
        for _ in range(_ADMM_STEPS_PER_ROUND):
            admm.step(planes)
        bound = max(bound, _lower_bound(problem, planes))
        if best_value - bound <= tolerance * problem.weights.sum():
            return
        planes.drop_idle()


class _Planes:
    """Plane t says: its slack is at least loss[t] - <W, normal[t]>. The first two say that slacks are not negative."""

    def __init__(self, weights: Floats, width: int) -> None:
        self.slack, self.loss, self.normal = np.arange(2), np.zeros(2), np.zeros((2, width * width))
        self.share = weights.copy()  # the dual variables, which sum to each slack's weight
        self._products, self._idle = np.zeros((2, 2)), np.zeros(2, int)

    def add(self, slack: int, loss: float, normal: Floats) -> None:
        self.slack, self.loss = np.append(self.slack, slack), np.append(self.loss, loss)
        self.share, self._idle = np.append(self.share, 0), np.append(self._idle, 0)
        self.normal = np.vstack([self.normal, normal.ravel()])
        self._products = np.pad(self._products, (0, 1))
        self._products[-1] = self._products[:, -1] = self.normal @ self.normal[-1]

    def drop_idle(self) -> None:
        self._idle = np.where(self.share > 0, 0, self._idle + 1)
        self._idle[:2] = 0
        kept = self._idle < _ROUNDS_BEFORE_DROPPING
        self.slack, self.loss, self.normal = self.slack[kept], self.loss[kept], self.normal[kept]
        self.share, self._idle, self._products = self.share[kept], self._idle[kept], self._products[np.ix_(kept, kept)]

    def nearest(self, centre: Floats, rho: float) -> Floats:
        """Return the W that minimises the weighted slacks plus rho / 2 * |W - centre|^2."""
        _maximise_dual(self.share, self.slack, self.loss - self.normal @ centre.ravel(), self._products / rho)
        return centre + (self.share @ self.normal).reshape(centre.shape) / rho


@njit(cache=True, nogil=True)
def _maximise_dual(share: Floats, slack: Indices, linear: Floats, quadratic: Floats) -> None:
    """Maximise linear . share - share . quadratic . share / 2 in place, moving weight between two planes at a time."""
    gradient = linear - quadratic @ share
    for turn in range(10 * len(share)):
        active = turn % 2  # the slack whose planes trade weight
        rising = active
        for plane in range(len(share)):
            if slack[plane] == active and gradient[plane] > gradient[rising]:
                rising = plane
        falling, best_gain, best_move = rising, 0.0, 0.0
        for plane in range(len(share)):
            if slack[plane] == active and share[plane] > 0:
                gap = gradient[rising] - gradient[plane]
                curvature = quadratic[rising, rising] + quadratic[plane, plane] - 2 * quadratic[rising, plane]
                move = min(share[plane], gap / max(curvature, 1e-300))
                if move * gap > best_gain:
                    falling, best_gain, best_move = plane, move * gap, move
        share[rising] += best_move
        share[falling] -= best_move
        for plane in range(len(share)):
            gradient[plane] -= best_move * (quadratic[rising, plane] - quadratic[falling, plane])


class _Admm:
    """Splits W into a copy that the planes act on and a copy that is positive semidefinite."""

    def __init__(self, problem: MetricProblem) -> None:
        width = problem.examples.shape[1]
        self._trace = problem.trace
        self._penalty = problem.penalty * np.eye(width)
        self.factor = np.eye(width) * (1 if problem.trace is None else np.sqrt(problem.trace / width))
        self._metric = self.factor.T @ self.factor
        self._dual = np.zeros((width, width))
        self._rho = 1.0
        self._stiffness = 3 * problem.weights.sum()

    def step(self, planes: _Planes) -> None:
        free = planes.nearest(self._metric - self._dual - self._penalty / self._rho, self._rho)
        values, vectors = np.linalg.eigh(free + self._dual)
        self.factor = np.sqrt(_feasible(values, self._trace))[:, None] * vectors.T
        self._metric = self.factor.T @ self.factor
        self._dual += free - self._metric

    def suit_steps_to(self, factor: Floats) -> None:
        """Set rho by the size of a good metric. Balancing the residuals fails here: one is often exactly zero."""
        rho = self._stiffness / max(np.square(factor.T @ factor).sum(), 1)
        self._dual = self._dual * self._rho / rho
        self._rho = rho


def _feasible(values: Floats, trace: float | None) -> Floats:
    """Project eigenvalues, in rising order, to those that are not negative, and sum to `trace` if there is one."""
    shift = 0.0 if trace is None else np.max((np.cumsum(values[::-1]) - trace) / np.arange(1, len(values) + 1))
    return np.maximum(values - shift, 0)


def _lower_bound(problem: MetricProblem, planes: _Planes) -> float:
    """Return the dual objective at the planes' shares, scaled down if they are not feasible."""
    width = problem.examples.shape[1]
    largest = np.linalg.eigvalsh((planes.share @ planes.normal).reshape(width, width))[-1]
    loss = float(planes.share @ planes.loss)
    if problem.trace is not None:
        return loss + problem.trace * (problem.penalty - largest)
    return loss / max(largest / problem.penalty, 1)
