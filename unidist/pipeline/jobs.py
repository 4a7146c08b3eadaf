"""The commands that write into an output: the whole job, and each of its steps alone.

Only `run`, `train`, `tune` and `expand` ever train. Every other stage is computed by whichever command first needs it.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from unidist.config import Config, config_bytes, load_config
from unidist.console import log
from unidist.errors import InputError, SourceError
from unidist.labelspace.review.cases import Review
from unidist.labelspace.solve.expansion import with_fixed_classes
from unidist.labelspace.space import LabelSpace, label_space_bytes
from unidist.models import CONFIG, MODEL
from unidist.pipeline import results
from unidist.pipeline.audit_file import audit_results
from unidist.pipeline.model_folder import read_model
from unidist.pipeline.packages import require_detector
from unidist.pipeline.plan import Origin, Plan, plan_expansion, plan_run
from unidist.pipeline.stages.check import CheckedData, load_data
from unidist.pipeline.stages.evaluation import choose_thresholds, evaluate_models, find_correspondences
from unidist.pipeline.stages.label_space import (
    given_space,
    label_space_results,
    learn_space,
    require_learnable,
    require_mask_head,
    warn_of_doubts,
)
from unidist.pipeline.stages.models import (
    ModelStage,
    appended_model,
    expanded_model,
    frozen_model,
    merged_model,
    model_results,
)
from unidist.pipeline.stages.predictions import result_file_name, result_files
from unidist.pipeline.stages.preset import resolve_preset
from unidist.pipeline.stages.report import render_report
from unidist.pipeline.stages.training import (
    Training,
    completed_training,
    partitioned_training,
    rows_training,
    sole_training,
    unified_training,
)
from unidist.pipeline.staleness import space_digest, stale_results, warn_if_stale
from unidist.pipeline.workspace import Workspace, working_on
from unidist.storage import Location

if TYPE_CHECKING:
    from unidist.pipeline.stages.audit import Audit
    from unidist.tuning.trials import Tuning

_ALL_RESULTS = (*results.OF_LABEL_SPACE, *results.OF_MODEL, *results.OF_EVALUATION, results.REPORT)


@dataclass(frozen=True)
class JobResult:
    """What a command leaves as an output's current results."""

    space: LabelSpace
    metrics: dict[str, Any]  # as in metrics.json; empty if no model was scored


def run(config: Config, *, overwrite: bool = False) -> JobResult:
    """Do the whole job, or what is left of it."""
    plan = plan_run(config, trains_partitioned=True)
    with _started(plan, "run", _ALL_RESULTS, overwrite, trains=True) as (workspace, plan, data):
        if plan.has_partitioned_model:
            require_learnable(plan, data)
            require_mask_head(plan, config.train.masks)
        if config.train.model:
            from unidist.pipeline.stages.completion import find_partial_labels, warn_of

            warn_of(list(find_partial_labels(workspace, plan.config, data).values()))
        if plan.has_partitioned_model:
            partitioned = partitioned_training(workspace, plan.config, data).finish()
        else:
            partitioned = None
        space, review = _unify(workspace, plan, data, partitioned)
        earlier, training = _before_unified(workspace, plan, data, space, partitioned)
        find_correspondences(config, data, space)  # A fault in `matches` should not wait for the training.
        models = [*earlier, training.finish()]
        if config.complete.retrain:
            models.append(_completed_training(training).finish())
        workspace.publish(model_results(models[-1]))
        return _evaluate_and_report(workspace, plan, data, space, review, models)


def train(config: Config, stage: Literal["partitioned", "unified"] | None, *, overwrite: bool = False) -> ModelStage:
    """Train one model. Without a `stage`, it is the first that this config has."""
    plan = plan_run(config, trains_partitioned=stage != "unified")
    is_partitioned = stage == "partitioned" or (stage is None and plan.has_partitioned_model)
    names = () if is_partitioned else (*results.OF_LABEL_SPACE, *results.OF_MODEL)
    with _started(plan, "train", names, overwrite, trains=True) as (workspace, plan, data):
        if is_partitioned:
            return partitioned_training(workspace, plan.config, data).finish()
        partitioned = model_behind_costs(workspace, plan, data)
        space, _ = _unify(workspace, plan, data, partitioned)
        _, training = _before_unified(workspace, plan, data, space, partitioned)
        unified = training.finish()
        workspace.publish(model_results(unified))
        return unified


def predict(config: Config, *, overwrite: bool = False) -> Location:
    """Write each head's result file for each validation set, and return their folder."""
    validated = [name for name, dataset in config.datasets.items() if dataset.val]
    names = [result_file_name(head, dataset) for dataset in validated for head in config.datasets]
    with _started(plan_run(config), "predict", names, overwrite) as (workspace, plan, data):
        partitioned = _finished_partitioned_model(workspace, plan, data)
        for name, content in result_files(workspace, data, partitioned, config.unify):
            workspace.publish({name: content})  # One at a time, since each may take gigabytes.
    return config.output / results.PREDICTIONS


def unify(config: Config, *, overwrite: bool = False) -> LabelSpace:
    """Learn the label space, or take the one that is given, and write the report. No model is scored anew."""
    plan = plan_run(config)
    names = (*results.OF_LABEL_SPACE, results.REPORT)
    with _started(plan, "unify", names, overwrite, images=plan.needs_images) as (workspace, plan, data):
        partitioned = model_behind_costs(workspace, plan, data)
        space, review = _unify(workspace, plan, data, partitioned)
        is_scored = partitioned and (config.output / results.METRICS).is_file() and not stale_results(config.output)
        models = _finished_models(workspace, plan, data, space, partitioned) if is_scored else []
        return _evaluate_and_report(workspace, plan, data, space, review, models).space


def evaluate(config: Config, *, overwrite: bool = False) -> JobResult:
    """Score the models that are finished, and write the report."""
    with _started(plan_run(config), "evaluate", _ALL_RESULTS, overwrite) as (workspace, plan, data):
        partitioned = model_behind_costs(workspace, plan, data)
        space, review = _unify(workspace, plan, data, partitioned)
        models = _finished_models(workspace, plan, data, space, partitioned)
        if not models:
            raise SourceError(config.output, "there is no model to evaluate. Run `unidist train` first.")
        return _evaluate_and_report(workspace, plan, data, space, review, models)


def report(config: Config, *, overwrite: bool = False) -> JobResult:
    """Write the report. If the output has scores, they are first brought up to date."""
    plan = plan_run(config)
    has_scores = (config.output / results.METRICS).is_file()
    names = _ALL_RESULTS if has_scores else (*results.OF_LABEL_SPACE, results.REPORT)
    images = has_scores or plan.needs_images
    with _started(plan, "report", names, overwrite, images=images) as (workspace, plan, data):
        partitioned = model_behind_costs(workspace, plan, data)
        space, review = _unify(workspace, plan, data, partitioned)
        models = _finished_models(workspace, plan, data, space, partitioned) if has_scores else []
        return _evaluate_and_report(workspace, plan, data, space, review, models)


def audit(config: Config, *, overwrite: bool = False) -> "Audit":
    """Look for faults in the labels, and propose boxes if there is a trained model. Then write the report."""
    from unidist.pipeline.stages.audit import audit_data
    from unidist.pipeline.stages.completion import published_model

    names = (*results.OF_LABEL_SPACE, *results.OF_AUDIT, results.REPORT)
    with _started(plan_run(config), "audit", names, overwrite) as (workspace, plan, data):
        data.require_images()
        partitioned = model_behind_costs(workspace, plan, data)
        space, review = _unify(workspace, plan, data, partitioned)
        is_current = (config.output / results.METRICS).is_file() and not stale_results(config.output)
        models = _finished_models(workspace, plan, data, space, partitioned) if is_current else []
        has_model = (config.output / MODEL / CONFIG).is_file() and not stale_results(config.output)
        found = audit_data(
            workspace, plan.config, data, space, published_model(workspace, data, space) if has_model else None
        )
        proposals = list(found.completion.suggestions()) if found.completion else None
        workspace.publish(audit_results(found.notes, found.issues, proposals))
        _evaluate_and_report(workspace, plan, data, space, review, models)
        return found


def tune(config: Config, *, overwrite: bool = False) -> "Tuning":
    """Find the label space as `unify` does, and search the settings of a training on it. No model is published."""
    from unidist.pipeline.stages.tuning import require_tunable, tune_detector

    require_tunable(config)
    names = (*results.OF_LABEL_SPACE, *results.OF_TUNING)
    with _started(plan_run(config), "tune", names, overwrite, trains=True) as (workspace, plan, data):
        space, _ = _unify(workspace, plan, data, model_behind_costs(workspace, plan, data))
        find_correspondences(config, data, space)  # A fault in `matches` should not wait for a trial.
        return tune_detector(workspace, plan, data, space)


def expand(
    config: Config, base: Location, max_cost: float, *, trains: bool = True, overwrite: bool = False
) -> JobResult:
    """Add one data set to the run in `base`, which is only read. This is `unify` with that run's classes fixed."""
    plan = plan_expansion(config, base, max_cost, trains=trains)
    warn_if_stale(base)
    trains = plan.has_partitioned_model
    names = _ALL_RESULTS if trains else (*results.OF_LABEL_SPACE, results.REPORT)
    with _started(plan, "expand", names, overwrite, images=plan.needs_images, trains=trains) as (workspace, plan, data):
        if not trains:
            space, _ = _unify(workspace, plan, data, None)
            return _evaluate_and_report(workspace, plan, data, space, None, [])
        require_learnable(plan, data)
        frozen = frozen_model(workspace, read_model(base))
        require_mask_head(plan, frozen.has_masks)
        rows = rows_training(workspace, plan.config, data, frozen).finish()
        appended = appended_model(workspace, frozen, rows, with_fixed_classes(frozen.space, data.labels))
        space, _ = _unify(workspace, plan, data, appended)
        unified = expanded_model(workspace, appended, space, frozen)
        workspace.publish(model_results(unified))
        return _evaluate_and_report(workspace, plan, data, space, None, [unified], unscored=[rows])


def model_behind_costs(workspace: Workspace, plan: Plan, data: CheckedData) -> ModelStage | None:
    """Return the finished partitioned model, if the plan's label space is learned from one."""
    if not plan.has_partitioned_model:
        return None
    require_learnable(plan, data)
    if plan.hears_witnesses and not partitioned_training(workspace, plan.config, data).model.stage.done:
        log.warning("No partitioned model is finished for these data and settings, so no detector has a say.")
        return None
    return _finished_partitioned_model(workspace, plan, data)


def prepare(
    workspace: Workspace, plan: Plan, *, images: bool, trains: bool = False
) -> tuple[Workspace, Plan, CheckedData]:
    """Return the workspace with the config's workers, the plan with its preset resolved, and the checked data."""
    config, cluster = plan.config, workspace.cluster
    workspace = replace(workspace, gpu=config.train.gpu, workers=config.train.workers, cost_actors=config.unify.actors)
    workspace = replace(workspace, precision=config.train.precision)
    if workspace.publisher is not None:  # A job should fail at once on machines that cannot suffice.
        if isinstance(config.unify.actors, int) and config.unify.actors:
            cluster.require("unify.actors", config.unify.actors)
        opens_images = images or (plan.hears_witnesses and not config.has_predictions)
        if opens_images and (not cluster.is_local or (trains and config.train.gpu is True)):
            cluster.require("train.workers", workspace.worker_count, gpu=workspace.on_gpu)
            cluster.share(config.read_by_workers, config.output)
    if trains and not (plan.base or config.train.start):  # Their model's family is known later.
        require_detector(is_detr=config.train.model is not None)
    data = load_data(workspace, config, images=images, fixed_labels=plan.fixed.labels if plan.fixed else ())
    if trains:
        data.require_images()
    return workspace, replace(plan, config=resolve_preset(workspace, config, trains=trains)), data


@contextmanager
def _started(
    plan: Plan, command: str, names: Collection[str], overwrite: bool, *, images: bool = True, trains: bool = False
) -> Iterator[tuple[Workspace, Plan, CheckedData]]:
    """Begin a command that may publish the results with these `names`, and end it by saying what is stale."""
    config = plan.config
    is_expansion = (config.output / results.EXPANSION).is_file()
    if is_expansion and plan.origin is Origin.WITNESSES and plan.fixed is None and not overwrite:
        cause = f"this holds an expansion, and `unidist {command}` would replace its classes with this config's alone."
        raise SourceError(config.output, f"{cause} Repeat `unidist expand`, or add --overwrite.")
    inputs = _results_read_as_input(config)
    with working_on(config, command, names, seeds={"train": config.train.seed}, overwrite=overwrite, inputs=inputs) as (
        workspace
    ):
        yield prepare(workspace, plan, images=images, trains=trains)
        warn_if_stale(config.output)


def _results_read_as_input(config: Config) -> list[str]:
    """A user may edit an output's label space or its resolved config, and run again with that very file."""
    names = []
    if config.label_space and config.label_space.resolved() in (
        config.output.resolved(),
        (config.output / results.LABEL_SPACE).resolved(),
    ):
        names.append(results.LABEL_SPACE)
    with suppress(InputError):  # It may be missing, or be any file of that name.
        if config_bytes(load_config(config.output / results.RESOLVED_CONFIG)) == config_bytes(config):
            names.append(results.RESOLVED_CONFIG)
    return names


def _finished_partitioned_model(workspace: Workspace, plan: Plan, data: CheckedData) -> ModelStage:
    training = partitioned_training(workspace, plan.config, data)
    if not training.model.stage.done:
        raise SourceError(
            workspace.output,
            "there is no partitioned model for these data and settings. Run `unidist train` with this config first, "
            "or give `predictions` in it.",
        )
    return training.model


def _unify(
    workspace: Workspace, plan: Plan, data: CheckedData, model: ModelStage | None
) -> tuple[LabelSpace, Review | None]:
    """Find the label space and publish it. Also return the reasons behind it, if it was learned."""
    learned = learn_space(workspace, plan, data, model) if plan.learns else None
    space = learned.review.space if learned else given_space(plan, data)
    files = label_space_results(plan, data, space, learned)
    if learned is None and workspace.has_published(results.LABEL_SPACE, label_space_bytes(space)):
        files = {name: content for name, content in files.items() if content is not None}  # Its tables still hold.
    workspace.publish(files)
    if learned is None:
        return space, None
    warn_of_doubts(learned.review)
    return space, learned.review


def _before_unified(
    workspace: Workspace, plan: Plan, data: CheckedData, space: LabelSpace, partitioned: ModelStage | None
) -> tuple[list[ModelStage], Training]:
    """Return the models that are scored beside the unified one, and its training, which may be yet to do."""
    if partitioned is not None:
        merged = merged_model(workspace, partitioned, space)
        return [partitioned, merged], unified_training(workspace, plan.config, data, space, merged)
    return [], sole_training(workspace, plan.config, data, space)


def _completed_training(unified: Training) -> Training:
    from unidist.pipeline.stages.completion import complete_data, warn_of

    completion = complete_data(unified.workspace, unified.config, unified.data, unified.space, unified.model)
    warn_of(completion.notes)
    return completed_training(unified, completion.targets)


def _finished_models(
    workspace: Workspace, plan: Plan, data: CheckedData, space: LabelSpace, partitioned: ModelStage | None
) -> list[ModelStage]:
    """Return the models that can be scored without training. The unified one is published, if it is among them."""
    models, training = _before_unified(workspace, plan, data, space, partitioned)
    if training.model.stage.done:
        models.append(training.model)
        if plan.config.complete.retrain and (completed := _completed_training(training).model).stage.done:
            models.append(completed)
        workspace.publish(model_results(models[-1]))
        return models
    if models:
        log.warning("The unified model has not been trained; `unidist train --stage unified` does that.")
    return models


def _evaluate_and_report(
    workspace: Workspace,
    plan: Plan,
    data: CheckedData,
    space: LabelSpace,
    review: Review | None,
    models: Sequence[ModelStage],
    unscored: Sequence[ModelStage] = (),
) -> JobResult:
    """Publish the scores of `models`, if there are any, and the report. It also shows the losses of the `unscored`."""
    metrics = {}
    if models:
        evaluation = evaluate_models(workspace, plan.config, data, models)
        fixed = read_model(plan.base).thresholds if plan.base else []
        thresholds = choose_thresholds(workspace, data, models[-1], fixed)
        files = evaluation.files() | ({results.MODEL_THRESHOLDS: thresholds} if thresholds else {})
        workspace.publish(files, space_digest(space))
        metrics = evaluation.metrics
    workspace.publish(
        {results.REPORT: render_report(workspace, plan.config, data, space, review, [*unscored, *models], metrics)}
    )
    return JobResult(space, metrics)
