"""The second paper's Table 1 and Figures 2 to 4, as images."""

import io
from collections.abc import Mapping

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from unidist.uml.experiments import Results
from unidist.uml.methods import METHODS
from unidist.uml.report.summary import Summary

_PANELS_PER_ROW = 4


def experiment_plots(results: Results) -> dict[str, bytes]:
    summary = Summary(results)
    usual = "web" if "web" in summary.selections else "seen"
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figures = {
            "bias.png": _bias_matrix(summary),
            "training.png": _curves(
                summary, "Both chosen on the unseen domain", {name: (name, "oracle") for name in ("SML", "UML")}
            ),
            "selection.png": _curves(
                summary, "UML, by the examples that choose", {name: ("UML", name) for name in summary.selections}
            ),
            "methods.png": _curves(
                summary, f"All chosen on {usual} examples", {name: (name, usual) for name in METHODS}
            ),
        }
        return {name: _png(figure) for name, figure in figures.items()}


def _bias_matrix(summary: Summary) -> Figure:
    matrix, places = summary.bias_matrix(), range(len(summary.domains))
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
    """A panel for the mean, and one for each domain that was left out. Bands show the deviation between seeds."""
    panels = [None, *summary.domains]
    columns, rows = min(len(panels), _PANELS_PER_ROW), -(-len(panels) // _PANELS_PER_ROW)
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
