"""A sweep's report.html."""

import io
import math
import warnings
from collections.abc import Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from unidist.report.html import render
from unidist.uml.report.words import trial_settings
from unidist.uml.sweep.result import SweepResult
from unidist.uml.sweep.trials import TrialOutcome

_STYLE = {
    "text.parse_math": False,  # Names are text.
    "svg.fonttype": "none",
    "svg.hashsalt": "unidist",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def sweep_page(title: str, result: SweepResult, outcomes: Sequence[TrialOutcome]) -> bytes:
    return render(
        "sweep.html",
        package="unidist.uml.report",
        trial_settings=trial_settings,
        title=title,
        result=result,
        chart=_comparison_svg(result),
        outcomes=sorted(outcomes, key=lambda outcome: (outcome.status != "finished", -outcome.accuracy)),
        state={},
    )


def _comparison_svg(result: SweepResult) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser has the fonts.
        _comparison_chart(result).savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def _comparison_chart(result: SweepResult) -> Figure:
    """Draw each method's accuracy with its interval, in a panel for validation and one for each test."""
    names = list(result.methods)
    standings = result.methods.values()
    panels = {f"validation: {result.validation}": [standing.validation for standing in standings]}
    for test in result.methods[result.winner].test:
        panels[f"test: {test}"] = [standing.test[test] for standing in standings]
    columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(3.3 * columns, 2.2 * rows), layout="constrained")
    for position, (title, scores) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, position, title=title)
        for row, (name, score) in enumerate(zip(names, scores, strict=True)):
            colour = "tab:orange" if name == result.winner else "tab:blue"
            axes.plot([score.accuracy.low, score.accuracy.high], [row, row], color=colour)
            axes.plot(score.accuracy.value, row, "o", color=colour)
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure
