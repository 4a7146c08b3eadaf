"""Handing out the tasks of a search, which runs them in batches so that no result depends on which ended first."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic

from unidist.parallel import Item


class Scheduler(Generic[Item]):
    """Ask it for tasks, run them anywhere, and tell it when each has ended.

    Args:
        searches: run side by side. Each yields a batch of tasks, and is resumed once all of those have ended.
        on_end: called when a task has ended.
    """

    def __init__(self, searches: Iterable[Iterator[list[Item]]], on_end: Callable[[], None] = lambda: None) -> None:
        self.waiting: list[Item] = []  # those of the unfinished that nobody has asked for yet
        self._unfinished: dict[Iterator[list[Item]], list[Item]] = {}
        self._on_end = on_end
        for search in searches:
            self._start_batch(search)

    @property
    def finished(self) -> bool:
        return not any(self._unfinished.values())

    def ask(self) -> Item | None:
        """Return the next task, or None if nothing can start before a running one ends."""
        return self.waiting.pop(0) if self.waiting else None

    def tell(self, task: Item) -> None:
        (search,) = (search for search, batch in self._unfinished.items() if task in batch)
        self._unfinished[search].remove(task)
        self._on_end()
        if not self._unfinished[search]:
            self._start_batch(search)

    def _start_batch(self, search: Iterator[list[Item]]) -> None:
        self._unfinished[search] = next((list(batch) for batch in search if batch), [])
        self.waiting += self._unfinished[search]
