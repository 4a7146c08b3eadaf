"""Trying requests again while a store is away."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import tenacity

from unidist.console import log
from unidist.errors import OutageError, StorageError

Result = TypeVar("Result")

# All in seconds.
PATIENCE = 300.0
FIRST_PATIENCE = 5.0  # with a store that has never answered, whose address is more likely wrong
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
_BETWEEN_WARNINGS = 30.0


@dataclass
class Connection:
    """What a process has seen of one store, which decides how long it waits for that store."""

    has_answered: bool = False
    has_given_up: bool = False  # since the last answer, so that tidying up does not wait as long again
    last_warning: float = float("-inf")

    def note_answer(self) -> None:
        self.has_answered = True
        self.has_given_up = False

    def is_patient(self, in_worker: bool) -> bool:
        """Return whether an outage is worth sitting out. For a worker, the store has answered the driver."""
        return (self.has_answered or in_worker) and not self.has_given_up

    def retried(self, request: Callable[[], Result], in_worker: bool) -> Result:
        """Repeat `request` while it raises `OutageError`. Raise `StorageError` when patience runs out."""

        def is_overdue(state: tenacity.RetryCallState) -> bool:
            patience = PATIENCE if self.is_patient(in_worker) else FIRST_PATIENCE
            return (state.seconds_since_start or 0) >= patience

        def warn(state: tenacity.RetryCallState) -> None:
            is_due = state.upcoming_sleep == _LONGEST_PAUSE and time.monotonic() > self.last_warning + _BETWEEN_WARNINGS
            if is_due and state.outcome and self.is_patient(in_worker):
                self.last_warning = time.monotonic()
                log.warning("%s Trying again, for up to %.0f s.", state.outcome.exception(), PATIENCE)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(OutageError),
            wait=tenacity.wait_exponential(multiplier=_FIRST_PAUSE, max=_LONGEST_PAUSE),
            stop=is_overdue,
            before_sleep=warn,
            reraise=True,
        )
        started = time.monotonic()
        try:
            result = retrying(request)
        except OutageError as error:
            self.has_given_up = True
            waited = time.monotonic() - started
            raise StorageError(
                f"{error} That went on for {waited:.0f} s. Check the store, and run the command again."
            ) from error
        self.note_answer()
        return result
