"""Collecting what is wrong with the data, so that users see all of it at once."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from unidist.console import log
from unidist.data.table import Indices
from unidist.errors import InputError, SourceError
from unidist.storage import Location

Severity = Literal["error", "warning"]
Description = tuple[Location, str | None, str]  # file, record and message

SHOWN_PER_KIND, KEPT_PER_KIND = 20, 10_000  # for each split; the rest are counted
_WARNINGS_LOGGED = 10


@dataclass(frozen=True)
class Problem:
    severity: Severity
    kind: str
    file: str
    record: str | None
    message: str

    def __str__(self) -> str:
        return str(SourceError(self.file, self.message, self.record))


def raise_or_log(problems: Sequence[Problem]) -> None:
    """Raise all errors as one, or else log the first warnings."""
    if errors := [str(problem) for problem in problems if problem.severity == "error"]:
        raise InputError("\n".join(errors))
    for problem in problems[:_WARNINGS_LOGGED]:
        log.warning("%s", problem)
    if len(problems) > _WARNINGS_LOGGED:
        log.warning("and %d more, which `unidist check` lists.", len(problems) - _WARNINGS_LOGGED)


class Problems:
    """The problems of one split."""

    def __init__(self, source: Location) -> None:
        self._source = source
        self._listed: list[Problem] = []
        self._counts: Counter[tuple[Severity, str]] = Counter()

    def error(self, kind: str, file: Location, record: str | None, message: str) -> None:
        self._add(Problem("error", kind, str(file), record, message))

    def warn(self, kind: str, file: Location, record: str | None, message: str) -> None:
        self._add(Problem("warning", kind, str(file), record, message))

    def each(self, severity: Severity, kind: str, rows: Indices, describe: Callable[[int], Description]) -> None:
        """Record a problem for each of perhaps millions of rows, describing only those that are kept."""
        for row in rows[:KEPT_PER_KIND].tolist():
            file, record, message = describe(row)
            self._add(Problem(severity, kind, str(file), record, message))
        self._counts[severity, kind] += max(len(rows) - KEPT_PER_KIND, 0)

    def to_json(self) -> bytes:
        return msgspec.json.encode([self._listed, list(self._counts.items())])

    def add_json(self, data: bytes) -> None:
        listed, counts = msgspec.json.decode(data, type=tuple[list[Problem], list[tuple[tuple[Severity, str], int]]])
        self._listed += listed
        self._counts.update(dict(counts))

    def unreadable(self, file: Location, error: InputError) -> None:
        """Record that `file` cannot be read. An error about another file keeps that file's name in its message."""
        if isinstance(error, SourceError) and error.source == str(file):
            self.error("unreadable", file, error.record, error.cause)
        else:
            self.error("unreadable", file, None, str(error))

    def _add(self, problem: Problem) -> None:
        self._counts[problem.severity, problem.kind] += 1
        if self._counts[problem.severity, problem.kind] <= KEPT_PER_KIND:
            self._listed.append(problem)

    def summary(self, most_per_kind: int) -> list[Problem]:
        """Return the first problems of each kind, and one more for each kind that counts the rest."""
        shown = []
        counts = Counter[tuple[Severity, str]]()
        for problem in self._listed:
            if counts[problem.severity, problem.kind] < most_per_kind:
                counts[problem.severity, problem.kind] += 1
                shown.append(problem)
        return shown + [
            Problem(severity, kind, str(self._source), None, f"{count} more of kind {kind}.")
            for (severity, kind), count in (self._counts - counts).items()
        ]
