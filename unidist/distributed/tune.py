"""Ray Tune places and runs the trials that a search asks for, and starts one again if its worker dies.

Trials store their own outcomes. Tune's saved state is a pickle, which would tie a run to one version of Ray,
and would need a second way into the object store. The `Cluster` restores the variables and log levels set here.
"""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ray import tune
from ray.tune.search import Searcher
from ray.util.queue import Queue

from unidist.distributed import RESTARTS
from unidist.distributed.machines import ResourceRequest, Wait
from unidist.distributed.messages import mailbox, receive, send_log_to
from unidist.errors import TrainingError, UnidistError
from unidist.parallel import Item, Shared
from unidist.tuning.scheduler import Scheduler

_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # It prints on standard output even when told to be silent.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C should end the command, not only the sweep.
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}

TrialFunction = Callable[[Shared, Item], Iterator[Mapping[str, float]]]


class _Searcher(Searcher):
    """A `Scheduler` as Tune sees it. It suggests nothing more once a trial has failed for good."""

    def __init__(self, scheduler: Scheduler[Any]) -> None:
        super().__init__()
        self._scheduler = scheduler
        self._failed = False
        self._running: dict[str, object] = {}

    def suggest(self, trial_id: str) -> dict[str, object] | str | None:
        if self._failed or self._scheduler.finished:
            return Searcher.FINISHED
        if (task := self._scheduler.ask()) is None:
            return None
        self._running[trial_id] = task
        return {"task": task}

    def on_trial_complete(self, trial_id: str, result: object = None, error: bool = False) -> None:
        task = self._running.pop(trial_id)
        if error:
            self._failed = True
        else:
            self._scheduler.tell(task)

    def save_to_dir(self, *_: object, **__: object) -> None:
        """There is nothing to save: the search finds its way back by itself."""

    def __getstate__(self) -> dict[str, object]:
        return {}


class _Watch(tune.Callback):
    """Shows the trials' log, and ends the sweep if no machine comes in time. Tune itself would wait for ever."""

    def __init__(self, wait: Wait, messages: Queue) -> None:
        self._wait, self._messages = wait, messages

    def on_step_begin(self, iteration: int, trials: list[Any], **_: object) -> None:
        receive(self._messages)
        if any(trial.status == "RUNNING" for trial in trials):
            self._wait.start_over()
        self._wait.go_on()

    def on_trial_result(self, *_: object, **__: object) -> None:
        self._wait.start_over()


def run_trials(
    function: TrialFunction[Shared, Item],
    shared: Shared,
    scheduler: Scheduler[Item],
    request: ResourceRequest,
    wait_seconds: float,
) -> None:
    """Run `function(shared, task)` for each task. `shared` goes into the object store once."""
    os.environ.update(_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(request.count)})
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    settings = tune.TuneConfig(
        search_alg=_Searcher(scheduler),
        num_samples=-1,
        max_concurrent_trials=request.count,
        reuse_actors=True,
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    with tempfile.TemporaryDirectory() as scratch, mailbox() as messages:
        trainable = tune.with_parameters(_trial, function=function, shared=shared, messages=messages)
        trainable = tune.with_resources(trainable, dict(request.each))
        watch = _Watch(Wait(request, wait_seconds), messages)
        run = tune.RunConfig(
            "unidist", scratch, failure_config=tune.FailureConfig(RESTARTS), callbacks=[watch], verbose=0
        )
        errors = tune.Tuner(trainable, tune_config=settings, run_config=run).fit().errors
        receive(messages)
    if not scheduler.finished:
        cause = getattr(errors[0], "cause", errors[0]) if errors else "Ray Tune stopped early."
        if isinstance(cause, UnidistError):
            raise cause from None
        raise TrainingError(f"A trial failed: {cause}\nRun the command again to resume.")


def _trial(config: dict[str, Any], function: TrialFunction[Shared, Any], shared: Shared, messages: Queue) -> None:
    send_log_to(messages)
    for progress in function(shared, config["task"]):
        tune.report(dict(progress))
