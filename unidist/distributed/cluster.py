"""The machines of a run: the Ray cluster that we were submitted to, or a local Ray started on demand."""

import logging
import math
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from unidist.console import Tracker, log
from unidist.distributed import local
from unidist.distributed.settings import ClusterConfig
from unidist.errors import ClusterError, InputError
from unidist.parallel import MOST_THREADS, Item, Map, Result, Shared, local_cpus, map_in_threads
from unidist.state.access import Access
from unidist.storage import Location

if TYPE_CHECKING:
    from unidist.distributed.actors import Actors
    from unidist.distributed.machines import ResourceRequest
    from unidist.distributed.tune import Search, TrialFunction

_CPUS_TO_ASK_FOR = 32  # of an autoscaler, for work that is worth actors
_SECONDS_TO_FIND_PACE = 3
_SECONDS_WORTH_ACTORS = 30  # of work left: starting Ray and its actors takes about ten


class Cluster(AbstractContextManager["Cluster"]):
    def __init__(self, config: ClusterConfig | None = None) -> None:
        # `ray job submit` sets RAY_ADDRESS; a program that calls us may have connected already.
        ray = sys.modules.get("ray")
        connected = ray is not None and ray.is_initialized()
        self.is_local = not connected and os.environ.get("RAY_ADDRESS", "local") in {"", "local"}
        if self.is_local:
            local.set_defaults()
        self._config, self._to_undo = config or ClusterConfig(), ExitStack()
        self._actors: Actors | None = None
        self._access: Access | None = None
        self._proven: set[str] = set()

    def __exit__(self, *_: object) -> None:
        with self._to_undo:
            self._release_actors()

    def require(self, setting: str, count: int, *, gpu: bool = False) -> None:
        """Refuse what this cluster can never give. Later on, a shortage is only waited out."""
        advice = "Ask for fewer, or set `gpu` to false." if gpu else "Ask for fewer."
        if self.is_local:
            if gpu and count > self.gpus:
                raise InputError(f"{setting}: {count} GPUs are needed, and torch sees {self.gpus}. {advice}")
        elif (request := self._request(count, gpu)).present < count and not self._config.may_grow:
            raise InputError(
                f"{setting}: this job needs {request}, and the cluster has {request.present}. {advice} "
                "If more nodes will come, set cluster.autoscaling=true."
            )

    def share(self, inputs: Iterable[Location], output: Location) -> None:
        """Prove that every node can read the inputs and write the output: now, and when more have joined."""
        if not self.is_local:
            self._access = Access.of(inputs, output)
            if not self.cpus:
                self._wait_for(self._request(1, False))
            self._prove_access()

    @property
    def cpus(self) -> int:
        return local_cpus() if self.is_local else self._total("CPU")

    @cached_property
    def gpus(self) -> int:
        if not self.is_local:
            return self._total("GPU")
        import torch  # Ray would also count GPUs that this build of torch cannot use.

        return torch.cuda.device_count()

    def uses_gpus(self, wanted: Literal["auto"] | bool) -> bool:
        if wanted == "auto" and not self.is_local and not self.gpus and self._config.may_grow:
            # After a lost head, a guess would start a small model on CPUs in place of resuming.
            raise InputError("gpu: the cluster has no GPU now, and may get some. Set `gpu` to true or false.")
        return self.gpus > 0 if wanted == "auto" else wanted

    def workers(self, wanted: Literal["auto"] | int, *, gpu: bool) -> int:
        return max(self.gpus if gpu else self.cpus, 1) if wanted == "auto" else wanted

    def actors(self, count: int, *, gpu: bool = False) -> Map:
        """A `Map` over Ray actors. They start at its first use, and stay warm until others are asked for."""

        def mapper(
            function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
        ) -> Iterator[Result]:
            from unidist.distributed.actors import Actors

            request = self._request(count, gpu)
            if self._actors is None or self._actors.request != request:
                self._release_actors()
                self._prove_access()
                self._actors = Actors(request, self._wait_seconds)
            return self._actors.map(function, shared, items)

        return mapper

    def map_where_quicker(
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> Iterator[Result]:
        """The `Map` that begins in this process, and hands over to actors if much work is left, and they add cores."""
        started, done = None, 0
        with closing(map_in_threads(function, shared, items)) as results:
            for done, result in enumerate(results, start=1):
                yield result
                now = time.monotonic()
                started = started or now  # after the first item, which may have compiled a kernel
                if now - started > _SECONDS_TO_FIND_PACE:
                    seconds_left = (now - started) / (done - 1) * (len(items) - done)
                    if seconds_left > _SECONDS_WORTH_ACTORS and self._cpus_within_reach > MOST_THREADS:
                        break
        if done < len(items):
            yield from self.actors(min(self._cpus_within_reach, len(items) - done))(function, shared, items[done:])

    def train(
        self,
        loop: Callable[[Shared, str, Callable[[int, str], None]], object],
        job: Shared,
        workers: int,
        tracker: Tracker,
        *,
        gpu: bool,
        may_shrink: bool = False,
    ) -> None:
        """Run `loop(job, device, report)` on each worker of a torch process group."""
        from unidist.distributed.train import run_on_workers

        def get_ready() -> "ResourceRequest":
            request = self._request(workers, gpu)
            if not self.is_local:
                try:
                    self._wait_for(request)
                except ClusterError:
                    if not (may_shrink and 0 < (present := request.present) < workers):
                        raise
                    log.warning("No more came, so training goes on with %d of its %d workers.", present, workers)
                    self._wait_for(request := self._request(present, gpu))
                self._prove_access()
            return request

        self._release_actors()
        self._connect()
        run_on_workers(loop, job, get_ready, tracker)

    def tune(
        self, function: "TrialFunction[Shared, Item]", shared: Shared, search: "Search[Item]", workers: int
    ) -> None:
        """Run `function(shared, task)` for each task that the search asks for."""
        from unidist.distributed.tune import run_trials

        self._release_actors()
        run_trials(function, shared, search, self._request(workers, False), self._wait_seconds)

    @property
    def _cpus_within_reach(self) -> int:
        return max(self.cpus, _CPUS_TO_ASK_FOR if not self.is_local and self._config.may_grow else 0)

    def _wait_for(self, request: "ResourceRequest") -> None:
        from unidist.distributed.machines import wait_for_all

        wait_for_all(request, self._wait_seconds)

    @property
    def _wait_seconds(self) -> float:
        return math.inf if self.is_local else self._config.wait_seconds

    def _request(self, count: int, gpu: bool) -> "ResourceRequest":
        """Connect, and say what each of `count` processes reserves."""
        from unidist.distributed.machines import ResourceRequest

        if self.is_local:
            self.require("workers", count, gpu=gpu)
        self._connect()
        # Ray gives a process as many threads as it reserves CPUs, and waits for ever for CPUs that it lacks.
        cpus = self.cpus // count or (100 * self.cpus // count) / 100 if self.is_local else 1
        return ResourceRequest(count, {"CPU": cpus, "GPU": int(gpu)})

    def _prove_access(self) -> None:
        from unidist.distributed.machines import prove_access

        if self._access is not None:
            self._connect()
            prove_access(self._access, self._proven, self._wait_seconds)

    def _total(self, resource: str) -> int:
        self._connect()
        return int(sys.modules["ray"].cluster_resources().get(resource, 0))

    def _connect(self) -> None:
        import ray

        if ray.is_initialized():
            return
        options: dict[str, object] = {"log_to_driver": False, "logging_level": logging.ERROR}
        on_termination = signal.getsignal(signal.SIGTERM)
        if self.is_local:
            log.info("Starting a local Ray.")
            folder = self._to_undo.enter_context(tempfile.TemporaryDirectory())
            self._to_undo.callback(ray.shutdown)
            with local.borrowed_home(Path(folder)) as variables:
                options |= {
                    "num_cpus": self.cpus,
                    "include_dashboard": False,
                    "runtime_env": {"env_vars": variables | local.NO_DASHBOARD},
                }
                ray.init("local", **options)
        else:
            self._to_undo.callback(ray.shutdown)
            try:
                ray.init(**options)
            except (ConnectionError, ray.exceptions.AuthenticationError) as error:
                raise ClusterError(f"RAY_ADDRESS: cannot join {os.environ['RAY_ADDRESS']}: {error}") from error
        if on_termination is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)  # Ray has put in its own.

    def _release_actors(self) -> None:
        if self._actors is not None:
            self._actors.close()
            self._actors = None
