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
def lambda_chart(points: Sequence[tuple[float, int]], chosen: float, where_tau_binds: float) -> Figure:
    figure = Figure(figsize=(7, 2.8), layout="constrained")
    axes, (lambdas, counts) = figure.subplots(), zip(*points, strict=True)
    axes.plot(lambdas, counts, marker=".", color="tab:blue")
    axes.plot(chosen, dict(points)[chosen], "o", markersize=9, color="tab:orange", label="this run")
    axes.axvspan(where_tau_binds, 1.03 * max(lambdas), color="0.92", zorder=0, label="tau binds")
    axes.set(xlabel="lambda", ylabel="classes", xlim=(0, None), ylim=(min(counts) - 1, max(counts) + 1))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right upper")
    return figure


@chart
def loss_chart(model: str, columns: Mapping[str, Floats]) -> Figure:
    """`columns` are those of losses.csv."""
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    panels = dict(zip(("", "class", "box"), figure.subplots(1, 3), strict=True))
    for name, values in columns.items():
        dataset, _, kind = name.rpartition("/")
        if name != "step" and np.nansum(values):
            panels[kind if dataset else ""].plot(*_smoothed(values), label=dataset or name.replace("_", " "))
    for kind, axes in panels.items():
        axes.set(title=f"{model}: {f'{kind} loss by data set' if kind else 'losses'}", xlabel="step", ylim=(0, None))
        axes.legend(axes.lines, [line.get_label() for line in axes.lines], fontsize=8)
    return figure


def _smoothed(values: Floats) -> tuple[Floats, Floats]:
    """Means over stretches of steps. A data set has no loss in a step that did not draw it."""
    stretch = np.arange(len(values)) * min(_MOST_POINTS, max(len(values) // 10, 2)) // len(values)
    known = np.flatnonzero(~np.isnan(values))
    counts = np.bincount(stretch[known])
    steps, means = (
        np.bincount(stretch[known], own)[counts > 0] / counts[counts > 0] for own in (known + 1, values[known])
    )
    return steps, means
