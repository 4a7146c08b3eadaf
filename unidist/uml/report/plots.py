"""The second paper's Table 1 and Figures 2 to 4, as images."""

import io
import math
from collections.abc import Mapping

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from unidist.uml.experiments import ExperimentResults
from unidist.uml.report.summary import Summary

PLOTS = ("bias.png", "training.png", "selection.png", "methods.png")
_PANELS_PER_ROW = 4


def experiment_plots(results: ExperimentResults) -> dict[str, bytes | None]:
    """Return the content of each of `PLOTS`. Two are about UML, and None if that was not tried."""
    summary = Summary(results)
    usual = "web" if "web" in summary.selections else "seen"
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figures = [
            _bias_matrix(summary),
            _curves(summary, "Both chosen on the unseen domain", {name: (name, "oracle") for name in ("SML", "UML")}),
            _curves(summary, "UML, by the examples that choose", {name: ("UML", name) for name in summary.selections}),
            _curves(summary, f"All chosen on {usual} examples", {name: (name, usual) for name in summary.methods}),
        ]
        plots: dict[str, bytes | None] = dict(zip(PLOTS, map(_png, figures), strict=True))
    return plots if "UML" in summary.methods else plots | dict.fromkeys(PLOTS[1:3])


def _bias_matrix(summary: Summary) -> Figure:
    matrix = summary.bias_matrix()
    places = range(len(summary.domains))
    figure = Figure(figsize=(2.5 + len(places), 1.5 + len(places)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1)
    axes.set(title="SML's accuracy", xlabel="tested on", ylabel="trained on")
    axes.set_xticks(places, summary.domains)
    axes.set_yticks(places, summary.domains)
    for (row, column), value in np.ndenumerate(matrix):
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", color="white" if value > 0.6 else "black")
    return figure


def _curves(summary: Summary, title: str, lines: Mapping[str, tuple[str, str]]) -> Figure:
    """Draw a panel for the mean, and one for each domain that was left out.

    `lines` gives each line's method and selection, by its label. Bands show the deviation between seeds.
    """
    panels = [None, *summary.domains]
    columns = min(len(panels), _PANELS_PER_ROW)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(3.2 * columns, 0.6 + 2.8 * rows), layout="constrained")
    for position, domain in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, position)
        for label, (method, selection) in lines.items():
            mean, deviation = np.array([summary.unseen(method, selection, size, domain) for size in summary.sizes]).T
            axes.plot(summary.sizes, mean, marker="o", markersize=4, label=label)
            axes.fill_between(summary.sizes, mean - deviation, mean + deviation, alpha=0.12, linewidth=0)
        axes.set(title="mean" if domain is None else domain, xticks=summary.sizes)
    figure.suptitle(title)
    figure.supxlabel("the most training examples of a class in a domain", fontsize="medium")
    figure.supylabel("accuracy on the unseen domain", fontsize="medium")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()
