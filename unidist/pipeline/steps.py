"""The job, and each of its steps alone. Only `run_job` and `train` ever train; the rest is done as needed."""

from typing import Literal

from unidist.config import Config
from unidist.console import log
from unidist.data.checks.problems import Problem
from unidist.data.dataset import Dataset
from unidist.errors import InputError
from unidist.labelspace.solve.rules import resolve_rules
from unidist.labelspace.space import LabelSpace
from unidist.pipeline.costs import require_validation
from unidist.pipeline.evaluation import evaluate, find_correspondences
from unidist.pipeline.models import (
    Model,
    Training,
    merged_model,
    partitioned_model,
    publish_model,
    unified_training,
)
from unidist.pipeline.predictions import publish_results
from unidist.pipeline.report import write_report
from unidist.pipeline.run import Run, reading, started
from unidist.pipeline.sources import check_result_files, require_masks
from unidist.pipeline.unify import explain_pair, unify
from unidist.report import metrics
from unidist.storage import Location

TrainingStage = Literal["partitioned", "unified"]


def run_job(config: Config) -> None:
    with started(config, "run") as run:
        run.require_detector()
        if _has_partitioned_model(config):
            # These faults should not wait for the end of training.
            require_validation(run)
            resolve_rules(config.unify, run.labels)
            require_masks(run)
            partitioned_model(run, may_train=True)
        earlier, training = _up_to_unified(run)
        find_correspondences(run, training.model.space)  # Nor should a bad one of `matches`.
        publish_model(run, training.finish())
        evaluate(run, [*earlier, training.model])
        write_report(run, training.model.space, [*earlier, training.model])


def train_step(config: Config, stage: TrainingStage | None) -> Model:
    """Without a `stage`, train the first model that this config has."""
    with started(config, "train") as run:
        if stage == "partitioned" or (stage is None and _has_partitioned_model(config)):
            return partitioned_model(run, may_train=True)
        model = _up_to_unified(run)[1].finish()
        publish_model(run, model)
        return model


def check_step(config: Config, most_per_kind: int) -> tuple[list[Dataset], list[Problem]]:
    """A check of small data sets writes nothing."""
    with reading(config) as run:
        datasets, problems = run.check(most_per_kind, fewest_to_store=2000)
    if not any(problem.severity == "error" for problem in problems):
        problems += check_result_files(config, datasets)
    return datasets, problems


def predict_step(config: Config) -> Location:
    """Return the folder of the result files."""
    with started(config, "predict") as run:
        return publish_results(run, partitioned_model(run))


def unify_step(config: Config) -> LabelSpace:
    with started(config, "unify", pictures=_has_partitioned_model(config)) as run:
        return unify(run)


def explain_step(config: Config, first: str, second: str) -> str:
    with reading(config, pictures=_has_partitioned_model(config)) as run:
        return explain_pair(run, first, second)


def evaluate_step(config: Config) -> None:
    with started(config, "evaluate") as run:
        space, models = _evaluated(run)
        if not models:
            raise InputError(f"{config.output}: there is no model to evaluate. Run `unidist train` first.")
        write_report(run, space, models)


def report_step(config: Config) -> tuple[LabelSpace, bool]:
    """Return the label space, and whether there are scores. Earlier ones are first brought up to date."""
    has_scores = (config.output / metrics.FILE).is_file()
    with started(config, "report", pictures=has_scores or _has_partitioned_model(config)) as run:
        space, models = _evaluated(run) if has_scores else (unify(run), [])
        write_report(run, space, models)
        return space, bool(models)


def _evaluated(run: Run) -> tuple[LabelSpace, list[Model]]:
    """Evaluate the models that are finished, and return them."""
    models, training = _up_to_unified(run)
    if training.model.stage.done:
        models.append(training.model)
        publish_model(run, training.model)
    elif models:
        log.warning("The unified model has not been trained; `unidist train --stage unified` does that.")
    if models:
        evaluate(run, models)
    return training.model.space, models


def _has_partitioned_model(config: Config) -> bool:
    is_given = any(own is not None for own in (config.label_space, config.train.start, config.only))
    return not is_given and not config.has_predictions and config.unify.cost != "text"


def _up_to_unified(run: Run) -> tuple[list[Model], Training]:
    """Return the models that come before the unified one, and its training, which may be yet to do."""
    space = unify(run)
    if not _has_partitioned_model(run.config):
        return [], unified_training(run, space, None)
    partitioned = partitioned_model(run)
    merged = merged_model(run, partitioned, space)
    return [partitioned, merged], unified_training(run, space, merged)
