"""All that lower packages know about running in parallel."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from unidist.console import track

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 4
_READ_AHEAD = 16  # items


class Map(Protocol):
    """Yields `function(shared, item)` for each item, in order. `shared` travels to each node once."""

    def __call__(
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> Iterator[Result]: ...


class Background(AbstractContextManager["Background"]):
    """Does one thing at a time beside the caller, who gets its error on starting the next, or on leaving."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._running: Future[None] = self._thread.submit(lambda: None)

    def start(self, action: Callable[[], None]) -> None:
        self._running.result()
        self._running = self._thread.submit(action)

    def __exit__(self, kind: object, *_: object) -> None:
        self._thread.shutdown()
        if kind is None:
            self._running.result()


def local_cpus() -> int:
    """The cores that this process may use, which in a container can be far fewer than it sees."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return cores
    return min(cores, math.ceil(quota / period))


def map_in_threads(
    function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
) -> Generator[Result, None, None]:
    """The `Map` that runs in this process. The kernels release the GIL, and what is around them does not."""
    with ThreadPoolExecutor(min(local_cpus(), MOST_THREADS)) as pool:
        yield from pool.map(partial(function, shared), items)  # If closed early, it cancels the rest.


def read_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order, while threads work on the next 16. Errors pass unchanged.

    From Python 3.14 this is `Executor.map(buffersize=16)`. Before it, `map` runs ahead without limit, as joblib does.
    """
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(MOST_THREADS)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _READ_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_batches(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def map_in_batches(
    mapper: Map,
    function: Callable[[Shared, Sequence[Item]], list[Result]],
    shared: Shared,
    items: Sequence[Item],
    title: str,
) -> list[Result]:
    """Map quick items, showing progress. Batches outweigh a call's overhead, yet are many enough to share out."""
    results: list[Result] = []
    with track(title, len(items)) as tracker:
        for batch in mapper(function, shared, in_batches(items, min(1 + len(items) // 128, 64))):
            results += batch
            tracker.update(len(results))
    return results
