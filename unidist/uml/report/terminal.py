"""The second job's results, as tables on standard output."""

import math
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from unidist.console import printable
from unidist.parsing.csv_files import csv_bytes
from unidist.report.terminal import point_to_report, print_table
from unidist.report.words import percent
from unidist.storage import Location
from unidist.uml.experiments import FOLDER, Results
from unidist.uml.findings import Findings, Score
from unidist.uml.methods import METHODS
from unidist.uml.report.summary import Summary
from unidist.uml.report.words import trial_settings

if TYPE_CHECKING:
    from unidist.uml.web.fetch import Sources


def print_findings(findings: Findings, output: Location) -> None:
    def cell(score: Score) -> str:
        return f"{100 * score.accuracy.value:.1f} ({100 * score.accuracy.low:.0f}-{100 * score.accuracy.high:.0f})"

    tests = list(findings.methods[findings.winner].test)
    header = ["method", "chosen", f"validation\n{findings.validation}", *(f"test\n{name}" for name in tests)]
    rows = (
        [
            method,
            trial_settings(own.parameters, own.identity_share, own.neighbours),
            percent(own.validation.accuracy.value),
            *map(cell, own.test.values()),
        ]
        for method, own in findings.methods.items()
    )
    print_table(header, rows, text_columns=2)
    counts = ", ".join(f"{count} {status}" for status, count in findings.trials.items())
    print("Accuracy in %. Validation is the best of many tries, and so too high; tests come with 95% intervals.")
    print(f"Trials: {counts}.")
    print(f"{findings.verdict}\nThe {findings.winner} metric and the trials are in {output}")
    point_to_report(output)


def print_experiments(results: Results, output: Location) -> None:
    summary = Summary(results)
    print("SML's accuracy in %, trained on one domain and tested on each:")
    matrix = zip(summary.domains, summary.bias_matrix(), strict=True)
    print_table(["trained on", *summary.domains], ([name, *map(percent, row)] for name, row in matrix), text_columns=1)

    def cells(source: Summary, selection: str, size: int | None) -> list[str]:
        averages = (source.unseen(method, selection, size) for method in METHODS)
        return ["-" if math.isnan(mean) else f"{percent(mean)} ± {percent(spread)}" for mean, spread in averages]

    print("Accuracy in % on a domain that was left out, with the deviation between seeds:")
    rows, mixed = [], Summary(results, mixed=True)
    for selection in summary.selections:
        rows += [[selection, str(size or "all"), *cells(summary, selection, size)] for size in (*summary.sizes, None)]
        rows.append([selection, "all, mixed", *cells(mixed, selection, None)])
    print_table(["chosen on", "size", *METHODS], rows, text_columns=1)
    print("`mixed` could also mix in the Euclidean metric, as a sweep does.")
    print(f"The measurements and the plots are in {output / FOLDER}")


def print_harvest(sources: "Sources", folder: Location) -> None:
    harvests = sources.classes
    reasons = sorted({reason for own in harvests.values() for reason in own.skipped})
    rows = (
        [name, own.query, *map(str, [own.results, len(own.pictures), *(own.skipped.get(key, 0) for key in reasons)])]
        for name, own in harvests.items()
    )
    print_table(["class", "query", "results", "kept", *reasons], rows, text_columns=2)
    print(f"The images, with their addresses and licences, are in {folder}")


def print_classes(rows: Iterable[tuple[str, str, float]]) -> None:
    table = csv_bytes(
        ["example", "class", "votes"], ((name, label, f"{share:.3g}") for name, label, share in rows)
    ).decode()
    print(printable(table) if sys.stdout.isatty() else table, end="")
