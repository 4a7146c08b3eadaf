"""A `Map` over Ray actors, which read what they share from the object store without copying it."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any

import ray

from unidist.console import log
from unidist.distributed import RESTARTS
from unidist.distributed.machines import ResourceRequest, Wait
from unidist.errors import ClusterError, UnidistError
from unidist.parallel import Item, Result, Shared

_CALLS_PER_ACTOR = 2  # one running and one waiting, so that no actor idles for a round trip


class _Worker:
    def __init__(self) -> None:
        self._reference: Any = None
        self._shared: Any = None
        self._records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        log.addHandler(QueueHandler(self._records))

    def greet(self) -> None:
        """Return once the actor is up."""

    def call(
        self, function: Callable[[Any, Any], Any], wrapped: list[Any], item: Any
    ) -> tuple[Any, list[logging.LogRecord]]:
        """Return `function(shared, item)` and what it logged.

        The reference to `shared` is wrapped in a list, or Ray would unpickle it again for every call.
        """
        if wrapped[0] != self._reference:
            self._reference, self._shared = wrapped[0], ray.get(wrapped[0])
        result = function(self._shared, item)
        return result, [self._records.get() for _ in range(self._records.qsize())]


class Actors:
    """A pool of actors. Work goes to whichever are up, so a lost node costs only its share of the speed."""

    def __init__(self, request: ResourceRequest, wait_seconds: float) -> None:
        self.request, self._wait_seconds = request, wait_seconds
        # Inside a Tune trial, actors would otherwise be confined to what the trial itself has reserved.
        self._actor_class = ray.remote(
            num_cpus=request.each["CPU"], num_gpus=request.each["GPU"], scheduling_strategy="DEFAULT"
        )(_Worker)
        self._workers = [self._actor_class.remote() for _ in range(request.count)]
        self._shared: object = None
        self._reference: Any = None

    def map(
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> Iterator[Result]:
        if self._reference is None or shared is not self._shared:
            self._shared, self._reference = shared, ray.put(shared)
        waiting = deque(range(len(items)))
        # Each call's actor, and the index of its item. A greeting, which only shows that the actor is up, has None.
        running: dict[Any, tuple[Any, int | None]] = {worker.greet.remote(): (worker, None) for worker in self._workers}
        deaths = Counter[int | None]()  # by index
        finished: dict[int, Any] = {}
        idle: deque[Any] = deque()  # an actor for each call that it could take
        wait = Wait(self.request, self._wait_seconds)

        def recover(worker: Any, index: int | None, error: Exception) -> None:
            deaths[index] += 1
            most_deaths = RESTARTS * len(self._workers) if index is None else RESTARTS
            if deaths[index] > most_deaths:
                raise ClusterError(f"Actors keep dying: {error}\nRun the command again to resume.") from error
            if index is not None:
                waiting.appendleft(index)  # Calls have no side effects.
            # Others may have died with it, so the idle ones must answer again before they get work.
            for other in {self._replace(worker), *idle} - {worker, None}:
                running[other.greet.remote()] = (other, None)
            idle.clear()

        def collect(call: Any) -> None:
            worker, index = running.pop(call)
            try:
                outcome = ray.get(call)
            except ray.exceptions.RayTaskError as error:
                raise (error.cause if isinstance(error.cause, UnidistError) else error) from None
            except ray.exceptions.RayError as error:
                recover(worker, index, error)
                return
            if index is None:
                has_plenty = len(waiting) > _CALLS_PER_ACTOR * len(self._workers)
                idle.extend([worker] * (_CALLS_PER_ACTOR if has_plenty else 1))
            else:
                idle.append(worker)
                finished[index] = outcome
                deaths[None] = 0

        for position in range(len(items)):
            while position not in finished:
                while waiting and idle:
                    if (worker := idle.popleft()) in self._workers:
                        index = waiting.popleft()
                        running[worker.call.remote(function, [self._reference], items[index])] = (worker, index)
                if any(index is not None for _, index in running.values()):
                    wait.start_over()
                wait.go_on()
                for call in ray.wait(list(running), timeout=1)[0]:
                    collect(call)
            result, records = finished.pop(position)
            for record in records:
                log.handle(record)
            yield result
            wait.start_over()

    def close(self) -> None:
        for worker in self._workers:
            ray.kill(worker)

    def _replace(self, worker: Any) -> Any:
        """Replace a dead actor. Return the new one, or None if it has been replaced already."""
        if worker not in self._workers:
            return None
        log.warning("An actor died; another takes over its work.")
        ray.kill(worker)
        successor = self._actor_class.remote()
        self._workers[self._workers.index(worker)] = successor
        return successor
