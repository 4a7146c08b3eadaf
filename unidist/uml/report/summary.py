"""The paper's tables and curves, from the measurements of `unidist uml experiments`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unidist.data.table import Floats
from unidist.uml.experiments import Measurement, Results


class Average(NamedTuple):
    mean: float
    deviation: float  # between seeds


class Summary:
    def __init__(self, results: Results, *, mixed: bool = False) -> None:
        measurements = [own for own in results.measurements if own.mixed == mixed]
        self._alone = [own for own in measurements if own.plan.alone]
        self._left_out = [own for own in measurements if not own.plan.alone]
        self.domains = sorted({own.plan.domain for own in measurements})
        self.sizes = sorted({own.plan.size for own in self._left_out})
        self.selections = list(dict.fromkeys(own.selection for own in self._left_out))

    def bias_matrix(self) -> Floats:
        """Accuracy by the domain trained on, and the domain tested on."""

        def cell(trained: str, tested: str) -> float:
            return _average([own for own in self._alone if (own.plan.domain, own.tested_on) == (trained, tested)]).mean

        return np.array([[cell(trained, tested) for tested in self.domains] for trained in self.domains])

    def unseen(self, method: str, selection: str, size: int | None = None, domain: str | None = None) -> Average:
        """Accuracy on a domain that was left out. By default, averaged over sizes and domains."""
        asked = [
            own
            for own in self._left_out
            if own.selection == selection and size in (None, own.plan.size) and domain in (None, own.plan.domain)
        ]
        found = [own for own in asked if own.method == method]
        # A method that collapsed in some folds must not be averaged over the others only.
        return _average(found if len(found) == len({own.plan for own in asked}) else [])


def _average(measurements: Sequence[Measurement]) -> Average:
    seeds = {own.plan.seed for own in measurements}
    means = [np.mean([own.accuracy for own in measurements if own.plan.seed == seed]) for seed in sorted(seeds)]
    if not means:
        return Average(np.nan, np.nan)
    return Average(float(np.mean(means)), float(np.std(means, ddof=1)) if len(means) > 1 else 0.0)
