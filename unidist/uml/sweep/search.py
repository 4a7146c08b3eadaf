"""Which trials to run, and when to give up on one.

A method's trials run in waves, and a wave learns only from earlier ones. So no result depends on which worker was
quicker, and a sweep resumes by going through the same waves again, finding their outcomes stored.

Ray Tune's own parts would give up one or the other (read in Ray 2.61):

- `MedianStoppingRule` compares a trial with whichever others have reported by then, which depends on their timing.
- `ConcurrencyLimiter(batch=True)` ends a batch whenever no suggested trial is unfinished, even if the batch is not
  full, and passes its results on in the order in which they came.
- `OptunaSearch` is told results in that order too, and is saved as a pickle.
- A `Stopper` acts in the driver, so the worker could not store that its trial was stopped.
"""

import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from unidist.errors import InputError
from unidist.parallel import in_batches
from unidist.uml.settings import Method, SearchConfig
from unidist.uml.sweep.methods import Trial, grid, search_space
from unidist.uml.sweep.trials import Bench, Curve, Task, TrialOutcome

_FEWEST_TO_JUDGE = 3  # earlier trials that reached a step
_STRUCTURAL = ("SML", "UML")  # the methods that have the config's search space, and can be stopped early


def search_in_waves(
    method: Method,
    bench: Bench,
    config: SearchConfig,
    seed: int,
    outcomes: list[TrialOutcome],
    on_skipped: Callable[[int], None],
) -> Iterator[list[Task]]:
    """Yield the tasks that each of a method's waves still needs, for a `Scheduler`.

    Args:
        outcomes: empty at first. Those of each wave are appended once it is over.
        on_skipped: is told how many of a wave's trials need not be run.
    """
    uses_optuna = _uses_optuna(method, config)
    stops_early = config.early_stopping and method in _STRUCTURAL
    for wave in _optuna_waves(method, config, seed, outcomes) if uses_optuna else _grid_waves(method, config):
        bars = _bars(outcomes, len(bench.validation)) if stops_early else {}
        tasks = [Task(trial, bars) for trial in wave]
        # Optuna may suggest a trial twice.
        missing = [task for index, task in enumerate(tasks) if task not in tasks[:index] and not bench.stored(task)]
        on_skipped(len(tasks) - len(missing))
        yield missing
        outcomes += [_outcome(bench, task) for task in tasks]


def _outcome(bench: Bench, task: Task) -> TrialOutcome:
    if (outcome := bench.stored(task)) is None:
        raise InputError(
            f"{bench.output}: a worker stored a trial here, and this process cannot see it. "
            "On a cluster, give an `output` on S3, or on a disk that all nodes share."
        )
    return outcome


def _bars(earlier: Sequence[TrialOutcome], validation_examples: int) -> Curve:
    """Return the earlier trials' median at each step, less a standard error: chance should not stop a trial."""
    reached = defaultdict(list)
    for outcome in earlier:
        for step, accuracy in outcome.curve.items():
            reached[step].append(accuracy)
    bars = {}
    for step, accuracies in reached.items():
        if len(accuracies) >= _FEWEST_TO_JUDGE:
            median = statistics.median(accuracies)
            bars[step] = median - math.sqrt(median * (1 - median) / validation_examples)
    return bars


def count_trials(config: SearchConfig) -> int:
    return sum(
        config.trials if _uses_optuna(method, config) else len(grid(method, config)) for method in config.methods
    )


def _uses_optuna(method: Method, config: SearchConfig) -> bool:
    return config.method == "optuna" and method in _STRUCTURAL


def _grid_waves(method: Method, config: SearchConfig) -> Iterator[Sequence[Trial]]:
    trials = grid(method, config)
    random.Random(0).shuffle(trials)  # The first wave sets the first bars, so it should not be one corner.
    return iter(in_batches(trials, config.wave))


def _optuna_waves(
    method: Method, config: SearchConfig, seed: int, outcomes: list[TrialOutcome]
) -> Iterator[list[Trial]]:
    """Yield the waves that Optuna suggests. The caller appends a wave's results to `outcomes` before the next."""
    import optuna
    from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

    ranges: dict[str, BaseDistribution] = {}
    for name, values in search_space(method, config).items():
        if name in ("k", "rank"):
            ranges[name] = IntDistribution(int(min(values)), int(max(values)), log=True)
        else:
            ranges[name] = FloatDistribution(min(values), max(values), log=True)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=config.wave)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # It would announce the study.
    try:
        study = optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)

    for wave in in_batches(range(config.trials), config.wave):
        suggestions = [study.ask(ranges) for _ in wave]
        yield [Trial(method, _rounded(suggestion.params)) for suggestion in suggestions]
        for suggestion, outcome in zip(suggestions, outcomes[-len(wave) :], strict=True):
            study.tell(suggestion, outcome.accuracy)


def _rounded(parameters: dict[str, float]) -> dict[str, float]:
    """Keep three digits, which are plenty, and spare a resumed sweep from another machine's last bit."""
    return {name: value if isinstance(value, int) else float(f"{value:.3g}") for name, value in parameters.items()}
