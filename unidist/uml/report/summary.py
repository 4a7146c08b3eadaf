"""The paper's tables and curves, from the measurements of `unidist uml experiments`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unidist.data.table import Floats
from unidist.uml.experiments import ExperimentResults, Measurement
from unidist.uml.settings import METHODS


class Average(NamedTuple):
    mean: float
    deviation: float  # between seeds


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


class Summary:
    """Averages of the measurements whose selection could, or could not, mix in the Euclidean metric."""

    def __init__(self, results: ExperimentResults, *, mixed: bool = False) -> None:
        rows = [row for row in results.measurements if row.mixed == mixed]
        self._alone = [row for row in rows if row.plan.alone]
        self._left_out = [row for row in rows if not row.plan.alone]
        self.domains = sorted({row.plan.domain for row in rows})
        self.sizes = sorted({row.plan.size for row in self._left_out})
        self.methods = [method for method in METHODS if any(row.method == method for row in self._left_out)]
        self.selections = list(dict.fromkeys(row.selection for row in self._left_out))

    def bias_matrix(self) -> Floats:
        """Return the accuracy by the domain trained on (rows), and the domain tested on (columns)."""

        def cell(trained: str, tested: str) -> float:
            return _average([row for row in self._alone if (row.plan.domain, row.tested_on) == (trained, tested)]).mean

        return np.array([[cell(trained, tested) for tested in self.domains] for trained in self.domains])

    def unseen(self, method: str, selection: str, size: int | None = None, domain: str | None = None) -> Average:
        """Return the accuracy on a domain that was left out. By default, it is averaged over sizes and domains."""
        asked = [
            row
            for row in self._left_out
            if row.selection == selection and size in (None, row.plan.size) and domain in (None, row.plan.domain)
        ]
        found = [row for row in asked if row.method == method]
        # A method that collapsed in some folds must not be averaged over the others only.
        is_complete = len(found) == len({row.plan for row in asked})
        return _average(found if is_complete else [])

    def difference(self, first: tuple[str, str], second: tuple[str, str], figure: str) -> Interval | None:
        """Compare two methods, each with its selection, by `accuracy` or `diversity` in the folds that have both.

        The 95% interval is Student's, over the seeds' means. It needs two seeds.
        """
        from scipy.stats import t

        ours, theirs = (
            {row.plan: getattr(row, figure) for row in self._left_out if (row.method, row.selection) == side}
            for side in (first, second)
        )
        plans = ours.keys() & theirs.keys()
        seeds = sorted({plan.seed for plan in plans})
        if len(seeds) < 2:
            return None
        means = np.array(
            [np.mean([ours[plan] - theirs[plan] for plan in plans if plan.seed == seed]) for seed in seeds]
        )
        margin = t.ppf(0.975, len(seeds) - 1) * means.std(ddof=1) / np.sqrt(len(seeds))
        return Interval(means.mean(), means.mean() - margin, means.mean() + margin)


def _average(rows: Sequence[Measurement]) -> Average:
    seeds = sorted({row.plan.seed for row in rows})
    means = [np.mean([row.accuracy for row in rows if row.plan.seed == seed]) for seed in seeds]
    if not means:
        return Average(np.nan, np.nan)
    return Average(float(np.mean(means)), float(np.std(means, ddof=1)) if len(means) > 1 else 0.0)
