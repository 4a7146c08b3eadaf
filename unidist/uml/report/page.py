"""A sweep's report.html."""

from collections.abc import Sequence

from unidist.report.charts import covering_axis
from unidist.report.html import render
from unidist.uml.report.words import MEANINGS, trial_settings
from unidist.uml.sweep.result import Score, SweepResult
from unidist.uml.sweep.trials import TrialOutcome


def sweep_page(title: str, result: SweepResult, outcomes: Sequence[TrialOutcome]) -> bytes:
    panels = _panels(result)
    accuracies = [score.accuracy for scores in panels.values() for score in scores]
    low, high = min(own.low for own in accuracies), max(own.high for own in accuracies)
    return render(
        "sweep.html",
        package="unidist.uml.report",
        trial_settings=trial_settings,
        meanings=MEANINGS,
        title=title,
        result=result,
        panels=panels,
        axis=covering_axis(min(low, 0.99), high, least_step=0.01),  # An axis from 100% would go beyond it.
        outcomes=sorted(outcomes, key=lambda outcome: (outcome.status != "finished", -outcome.accuracy)),
        state={},
    )


def _panels(result: SweepResult) -> dict[str, list[Score]]:
    """Return every method's score, on validation and on each test."""
    standings = result.methods.values()
    panels = {f"validation: {result.validation}": [standing.validation for standing in standings]}
    for test in result.methods[result.winner].test:
        panels[f"test: {test}"] = [standing.test[test] for standing in standings]
    return panels
