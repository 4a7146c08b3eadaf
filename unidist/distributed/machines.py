"""The nodes of a cluster that we were submitted to: counting them, trying them out, and waiting for more."""

import math
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from unidist.console import log
from unidist.distributed.health import require_gpus
from unidist.errors import ClusterError, InputError, StorageError, UnidistError
from unidist.parallel import Result
from unidist.state.access import Access
from unidist.storage.retries import PATIENCE

_SECONDS_OF_SILENT_WAITING, _SECONDS_BETWEEN_LINES = 10, 60


@dataclass(frozen=True)
class ResourceRequest:
    """A number of processes, and what each reserves."""

    count: int
    each: Mapping[str, float]  # of Ray's resources

    @property
    def present(self) -> int:
        """How many such processes the live nodes would have room for if they were idle."""
        return sum(self._room_in(node["Resources"]) for node in _live_nodes())

    def _room_in(self, resources: Mapping[str, float]) -> int:
        return min(int(resources.get(name, 0) / amount) for name, amount in self.each.items() if amount)

    def __str__(self) -> str:
        kind = "GPU" if self.each.get("GPU") else "CPU"
        return f"1 {kind}" if self.count == 1 else f"{self.count} {kind}s"


class Wait:
    """A wait for machines, which tells the user what it is waiting for, and gives up after `most_seconds`."""

    def __init__(self, request: ResourceRequest, most_seconds: float) -> None:
        self._request, self._most_seconds = request, most_seconds
        self.start_over()

    def start_over(self) -> None:
        self._started = time.monotonic()
        self._next_line = self._started + _SECONDS_OF_SILENT_WAITING

    def go_on(self) -> None:
        """Call this while waiting. It logs a line now and then, and raises once the time is up."""
        now = time.monotonic()
        if now < self._next_line or math.isinf(self._most_seconds):  # A local Ray is at most slow to start.
            return
        request = self._request
        present = request.present
        state = f"the cluster has {present}"
        if present >= request.count:
            state += ", but they are not free"
        if now - self._started > self._most_seconds:
            raise ClusterError(
                f"Waited {now - self._started:.0f} s for {request}; {state}. Ask for fewer workers, or raise "
                "cluster.wait_seconds, and run the command again to resume."
            )
        log.warning("Waiting for %s, for up to %.0f s; %s.", request, self._most_seconds, state)
        self._next_line = min(now + _SECONDS_BETWEEN_LINES, self._started + self._most_seconds)


def wait_for_all(request: ResourceRequest, most_seconds: float) -> None:
    """Wait until the whole request fits. It asks with a placement group, for which an autoscaler adds nodes."""
    bundle = {name: amount for name, amount in request.each.items() if amount}
    group = ray.util.placement_group([bundle] * request.count)
    wait = Wait(request, most_seconds)
    try:
        while not group.wait(1):
            wait.go_on()
    finally:
        ray.util.remove_placement_group(group)


def prove_access(access: Access, proven: set[str], most_seconds: float) -> None:
    """Prove `access` on every node that has CPUs and whose id is not in `proven`, and add the ids."""
    prove = partial(access.prove, patient=bool(proven))
    proven.update(node["NodeID"] for node, _ in on_each_node(prove, "CPU", proven, most_seconds))


def prove_gpus(proven: set[str], most_seconds: float) -> None:
    """Likewise, prove that torch can use the GPUs of every node that has some."""
    proven.update(node["NodeID"] for node, _ in on_each_node(require_gpus, "GPU", proven, most_seconds))


def on_each_node(
    function: Callable[[], Result], resource: str, skipped: Collection[str], most_seconds: float
) -> list[tuple[dict[str, Any], Result]]:
    """Call a function in a new process on each node that has a resource. Return Ray's record of it, and the result."""
    nodes = [node for node in _live_nodes() if node["Resources"].get(resource) and node["NodeID"] not in skipped]
    task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(_call)
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
    calls = [task.options(scheduling_strategy=place).remote(function) for place in places]
    results = []
    for node, call in zip(nodes, calls, strict=True):
        name = f"On the node {node['NodeManagerAddress']}"
        try:
            results.append((node, ray.get(call, timeout=max(most_seconds, 2 * PATIENCE))))
        except ray.exceptions.GetTimeoutError as error:
            raise ClusterError(f"{name}, a first small task does not end. Take the node out.") from error
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UnidistError):
                kind = InputError if isinstance(error.cause, InputError) else StorageError
                raise kind(f"{name}: {error.cause}") from None
            raise ClusterError(f"{name}, unidist does not run: {error.cause}. Check its packages.") from error
        except ray.exceptions.RuntimeEnvSetupError as error:
            raise ClusterError(f"{name}, the job's runtime environment fails: {error}") from error
        except ray.exceptions.RayError:  # It has just died, and will get no work.
            continue
    return results


def _call(function: Callable[[], Result]) -> Result:
    return function()


def _live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]
