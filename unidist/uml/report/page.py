"""A sweep's report.html."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from unidist.report.charts import chart
from unidist.report.html import render
from unidist.uml.findings import Findings
from unidist.uml.report.words import trial_settings
from unidist.uml.trials import Outcome


def sweep_page(title: str, findings: Findings, outcomes: Sequence[Outcome]) -> bytes:
    return render(
        "sweep.html",
        package="unidist.uml.report",
        trial_settings=trial_settings,
        title=title,
        findings=findings,
        chart=comparison_chart(findings),
        trials=sorted(outcomes, key=lambda own: (own.status != "finished", -own.accuracy)),
        state={},
    )


@chart
def comparison_chart(findings: Findings) -> Figure:
    """Each method's accuracy, with its interval."""
    names, tests = list(findings.methods), findings.methods[findings.winner].test
    panels = {f"validation: {findings.validation}": [own.validation for own in findings.methods.values()]}
    panels |= {f"test: {test}": [own.test[test] for own in findings.methods.values()] for test in tests}
    columns, rows = min(len(panels), 3), -(-len(panels) // 3)
    figure = Figure(figsize=(3.3 * columns, 2.2 * rows), layout="constrained")
    for position, (title, scores) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, position, title=title)
        for row, (name, own) in enumerate(zip(names, scores, strict=True)):
            colour = "tab:orange" if name == findings.winner else "tab:blue"
            axes.plot([own.accuracy.low, own.accuracy.high], [row, row], color=colour)
            axes.plot(own.accuracy.value, row, "o", color=colour)
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure
