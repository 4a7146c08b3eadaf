"""The reports' charts, as SVG."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import ParamSpec

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unidist.data.table import Floats

Arguments = ParamSpec("Arguments")

_MOST_POINTS = 120
_STYLE = {
    "text.parse_math": False,  # Names are text.
    "svg.fonttype": "none",
    "svg.hashsalt": "unidist",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def chart(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    """Decorate a function that draws a figure, so that it draws in the reports' style and returns SVG."""

    @wraps(draw)
    def as_svg(*arguments: Arguments.args, **options: Arguments.kwargs) -> bytes:
        buffer = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The browser has the fonts.
            draw(*arguments, **options).savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return buffer.getvalue()

    return as_svg


@chart
def lambda_chart(points: Sequence[tuple[float, int]], chosen: float, lambda_limit: float) -> Figure:
    """Plot the number of classes against lambda. Mark the chosen lambda, and shade those above the limit."""
    figure = Figure(figsize=(7, 2.8), layout="constrained")
    axes = figure.subplots()
    lambdas, counts = zip(*points, strict=True)
    axes.plot(lambdas, counts, marker=".", color="tab:blue")
    axes.plot(chosen, dict(points)[chosen], "o", markersize=9, color="tab:orange", label="this run")
    axes.axvspan(lambda_limit, 1.03 * max(lambdas), color="0.92", zorder=0, label="limited by tau")
    axes.set(xlabel="lambda", ylabel="classes", xlim=(0, None), ylim=(min(counts) - 1, max(counts) + 1))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right upper")
    return figure


@chart
def loss_chart(model: str, columns: Mapping[str, Floats]) -> Figure:
    """Plot the `columns` of losses.csv: the whole losses, and each data set's class loss and box loss."""
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    titles = {"whole": "losses", "class": "class loss by data set", "box": "box loss by data set"}
    panels = dict(zip(titles, figure.subplots(1, 3), strict=True))
    for name, values in columns.items():
        if name == "step" or not np.nansum(values):
            continue
        dataset, _, kind = name.rpartition("/")
        if dataset:
            panels[kind].plot(*_smoothed(values), label=dataset)
        else:
            panels["whole"].plot(*_smoothed(values), label=name.replace("_", " "))
    for kind, axes in panels.items():
        axes.set(title=f"{model}: {titles[kind]}", xlabel="step", ylim=(0, None))
        axes.legend(axes.lines, [line.get_label() for line in axes.lines], fontsize=8)
    return figure


def _smoothed(losses: Floats) -> tuple[Floats, Floats]:
    """Return the mean step and the mean loss of each stretch of steps. Steps that drew no such loss hold NaN."""
    stretches = min(_MOST_POINTS, max(len(losses) // 10, 2))
    known = np.flatnonzero(~np.isnan(losses))
    _, stretch, counts = np.unique(known * stretches // len(losses), return_inverse=True, return_counts=True)
    return np.bincount(stretch, known + 1) / counts, np.bincount(stretch, losses[known]) / counts
