"""A sweep's report.html."""

from collections.abc import Sequence

from unidist.report.charts import comparison_chart
from unidist.report.html import render
from unidist.uml.findings import Findings
from unidist.uml.trials import Outcome


def sweep_page(title: str, findings: Findings, outcomes: Sequence[Outcome]) -> bytes:
    return render(
        "sweep.html",
        title=title,
        findings=findings,
        chart=comparison_chart(findings),
        trials=sorted(outcomes, key=lambda own: (own.status != "finished", -own.accuracy)),
        state={},
    )
