"""The scikit-learn transformer."""

import warnings
from collections.abc import Iterator
from itertools import islice
from numbers import Integral, Real
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_consistent_length, check_scalar, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from unidist.data.table import Floats, Indices
from unidist.uml.linear_metric import LinearMetric
from unidist.uml.neighbours import usual_cut_off
from unidist.uml.solvers.cutting_planes import solve_by_cutting_planes
from unidist.uml.solvers.factor import solve_on_factor
from unidist.uml.solvers.oracle import Reals
from unidist.uml.solvers.problem import MetricProblem, Rankings

_NEGLIGIBLE = 1e-6


class CollapseWarning(UserWarning):
    """The fit is no better than W = 0. k-NN ignores scale, so its accuracy would hide that."""


class UML(LinearMetric):
    """Unbiased Metric Learning: a metric in which neighbours share a class, and come from many domains.

    It minimises, over positive semidefinite W = L.T @ L,

        F(W) = tr W + c1 * mean(xi) + c2 * mean(xi+).

    xi is a query's structural hinge loss for ranking its class before the others, and xi+ that for ranking its
    class in other domains before its class in its own. X is not rescaled, and multiplying it by s is the same as
    multiplying c1 and c2 by s^2. The defaults suit centred X with a mean squared length of 1.

    Parameters
    ----------
    c1, c2 : float
        The weights of the two losses. With c2 = 0, or one domain, this is Structural Metric Learning.
    eta : float
        The width of the sigmoid on the share of neighbours from other domains.
    k, k_diverse : int, optional
        The cut-offs of the two losses. `k` defaults to the median number of examples of a class in a domain,
        and `k_diverse` to `k`.
    trace : float, optional
        Holds tr W at this value, within the span of the centred X. Only c2 / c1 matters then, and W cannot be 0.
    rank : int, optional
        The most rows that L may have. Only for "lbfgs".
    solver : "lbfgs" or "cutting_planes"
        Quasi-Newton steps on L, or the paper's cutting planes with ADMM: far slower, but with a proof.
    init : array of shape (rows, n_features), optional
        The L that "lbfgs" starts from. The result has no more rows than this.
    max_iter : int
        The most steps, or rounds of cutting planes.
    tol : float
        "lbfgs" stops when ten steps gain less than this share of F, or of F(0) - F if that is smaller.
        "cutting_planes" stops when F is proven within (c1 + c2) * tol of its least value.

    Attributes
    ----------
    components_ : array of shape (rows, n_features)
        L, with orthogonal rows, longest first.
    objective_ : float
        F at `components_`.
    collapsed_ : bool
        Whether the fit is no better than W = 0. Without `trace`, `components_` is then zero.
    n_iter_ : int

    References
    ----------
    Fang, Xu and Rockmore, "Unbiased Metric Learning", ICCV 2013.
    """

    def __init__(
        self,
        c1: float = 1e4,
        c2: float = 1e3,
        eta: float = 0.3,
        k: int | None = None,
        k_diverse: int | None = None,
        *,
        trace: float | None = None,
        rank: int | None = None,
        solver: Literal["lbfgs", "cutting_planes"] = "lbfgs",
        init: ArrayLike | None = None,
        max_iter: int = 1000,
        tol: float = 5e-3,
    ) -> None:
        self.c1 = c1
        self.c2 = c2
        self.eta = eta
        self.k = k
        self.k_diverse = k_diverse
        self.trace = trace
        self.rank = rank
        self.solver = solver
        self.init = init
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: ArrayLike, y: ArrayLike, domains: ArrayLike | None = None) -> Self:
        """Learn from examples, (n, d), with their classes and their domains. By default there is one domain."""
        for _ in self._fit_in_stages(X, y, domains, self.max_iter):
            pass
        if self.collapsed_:
            advice = "Raise c1, or fix `trace`." if self.trace is None else "Drop the features that hardly vary."
            if self.n_iter_ == self.max_iter:
                advice = "It has not converged, so raise max_iter first."
            warnings.warn(f"The fit has collapsed: it is no better than W = 0. {advice}", CollapseWarning, 2)
        elif self.n_iter_ == self.max_iter:
            message = (
                f"The fit has not converged in {self.max_iter} steps. Raise max_iter, or scale the features alike."
            )
            warnings.warn(message, ConvergenceWarning, 2)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike, domains: ArrayLike | None = None) -> Floats:
        return self.fit(X, y, domains).transform(X)

    def _fit_in_stages(self, X: ArrayLike, y: ArrayLike, domains: ArrayLike | None, every: int) -> Iterator[Self]:
        """Yield this estimator, fitted so far, after `every` steps and at the end."""
        self._check_parameters()
        examples, y = validate_data(self, X, y, dtype=(np.float64, np.float32), ensure_min_samples=2)
        check_classification_targets(y)
        domains = np.zeros(len(examples), int) if domains is None else column_or_1d(domains, input_name="domains")
        check_consistent_length(y, domains)
        classes = _codes(y)
        if not 0 < classes.max() < len(classes) - 1:
            raise ValueError("There is nothing to rank with one class, or with one example of each class.")
        if any(domain is None or domain != domain for domain in np.asarray(domains).tolist()):
            raise ValueError("domains must not hold None or NaN.")
        problem, axes = self._pose(examples, classes, _codes(domains))
        if self.solver == "lbfgs":
            factors = solve_on_factor(problem, self._start(axes), self.rank, self.tol)
        else:
            factors = solve_by_cutting_planes(problem, self.tol)

        for steps, factor in enumerate(islice(factors, self.max_iter + 1)):
            if steps and steps % every == 0:
                yield self._adopt(problem, factor, axes, steps)
        if not steps or steps % every:
            yield self._adopt(problem, factor, axes, max(steps, 1))  # Finding no better point is a step too.

    def _pose(self, examples: Reals, classes: Indices, domains: Indices) -> tuple[MetricProblem, Floats]:
        """Return the problem, and the `axes` such that its examples are the centred X @ axes.T.

        An optimal W lies in the span of the centred examples, so working there loses nothing.
        """
        order = np.lexsort((domains, classes))
        centred = examples[order] - examples.mean(axis=0, dtype=float)
        _, spreads, axes = np.linalg.svd(centred, full_matrices=False)
        noise = np.finfo(examples.dtype).eps * np.linalg.norm(examples)
        if spreads[0] <= noise:
            raise ValueError("All examples are the same, so there is no metric to learn.")
        scale = float(np.square(spreads).sum()) / len(centred)
        axes = axes[spreads > noise] / np.sqrt(scale)

        k = self.k or usual_cut_off(classes, domains)
        rankings = Rankings(classes[order], domains[order], k, self.k_diverse or k, self.eta)
        weights = np.array([1, self.c2 / self.c1 if domains.any() else 0], float)
        trace = None if self.trace is None else self.trace * scale
        return MetricProblem(centred @ axes.T, rankings, weights, 1 / (self.c1 * scale), trace), axes

    def _start(self, axes: Floats) -> Floats | None:
        """Return `init` in the problem's coordinates."""
        if self.init is None:
            return None
        factor = check_array(self.init, dtype=float, input_name="init")
        if factor.shape[1] != axes.shape[1] or not (factor @ axes.T).any():
            raise ValueError(f"init must have {axes.shape[1]} columns, and must not map all examples to one point.")
        return factor @ axes.T / np.square(axes[0]).sum()

    def _adopt(self, problem: MetricProblem, factor: Reals, axes: Floats, steps: int) -> Self:
        """Set the fitted attributes from a solver's factor."""
        factor = factor.astype(float)
        lengths, turn = np.linalg.eigh(factor @ factor.T)
        factor = turn[:, ::-1].T @ factor
        value, at_zero = problem.value(factor), problem.value_at_zero
        if problem.trace is None:
            self.collapsed_ = bool(value >= at_zero * (1 - _NEGLIGIBLE))
            if self.collapsed_:
                factor, value = 0 * factor, at_zero
        else:  # The trace can still go to directions in which the examples hardly differ.
            spread = np.square(problem.examples @ factor.T).sum(axis=1).mean()
            self.collapsed_ = bool(spread < _NEGLIGIBLE * lengths.sum() / factor.shape[1])
        self.components_, self.objective_, self.n_iter_ = factor @ axes, self.c1 * value, steps
        return self

    def _check_parameters(self) -> None:
        for name in ("c1", "eta", "trace"):
            if name != "trace" or self.trace is not None:
                check_scalar(getattr(self, name), name, Real, min_val=0, max_val=np.inf, include_boundaries="neither")
        for name in ("c2", "tol"):
            check_scalar(getattr(self, name), name, Real, min_val=0, max_val=np.inf, include_boundaries="left")
        for name in ("k", "k_diverse", "rank"):
            if getattr(self, name) is not None:
                check_scalar(getattr(self, name), name, Integral, min_val=1)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        if np.isnan([self.c1, self.c2, self.eta, self.tol, self.trace or 0]).any():
            raise ValueError("c1, c2, eta, trace and tol must not be NaN.")
        if self.solver not in ("lbfgs", "cutting_planes"):
            raise ValueError(f"solver must be 'lbfgs' or 'cutting_planes', and is {self.solver!r}.")
        if self.solver != "lbfgs" and (self.rank is not None or self.init is not None):
            raise ValueError("`rank` and `init` need solver='lbfgs'.")


def _codes(values: ArrayLike) -> Indices:
    return np.unique(values, return_inverse=True)[1]
