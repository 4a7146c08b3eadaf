"""The commands that write into an output: the whole job, and each of its steps alone.

Only `run`, `train` and `expand` publish a model. `evaluate`, `report` and `audit` take the label space and the model
as they are published. Any stage that does not train is computed by whichever command first needs it.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from msgspec import structs

from unidist.config import Config, config_bytes, load_config
from unidist.console import log
from unidist.errors import InputError, SourceError
from unidist.labelspace.review.cases import Review
from unidist.labelspace.solve.expansion import with_fixed_classes
from unidist.labelspace.space import LabelSpace
from unidist.pipeline import results
from unidist.pipeline.audit_file import audit_results
from unidist.pipeline.finished import FinishedRun
from unidist.pipeline.history import has_model, is_expansion, read_provenance, space_in, with_earlier_overrides
from unidist.pipeline.model_folder import read_model
from unidist.pipeline.packages import require_packages
from unidist.pipeline.plan import Plan, plan_expansion, plan_run
from unidist.pipeline.publish import read_ledger
from unidist.pipeline.stages.check import CheckedData, load_data
from unidist.pipeline.stages.evaluation import choose_thresholds, find_correspondences
from unidist.pipeline.stages.label_space import (
    finished_partitioned_model,
    model_behind_costs,
    require_learnable,
    require_mask_head,
)
from unidist.pipeline.stages.models import (
    ModelStage,
    appended_model,
    expanded_model,
    frozen_model,
    merged_model,
)
from unidist.pipeline.stages.predictions import result_file_name
from unidist.pipeline.stages.preset import resolve_preset
from unidist.pipeline.stages.training import (
    Training,
    completed_training,
    partitioned_training,
    rows_training,
    sole_training,
    unified_training,
)
from unidist.pipeline.staleness import space_digest, splits_with, warn_if_stale
from unidist.pipeline.steps import (
    JobResult,
    evaluate_and_report,
    publish_model,
    publish_predictions,
    publish_scores,
    remember_training,
    report_on,
    unify_labels,
)
from unidist.pipeline.workspace import Workspace, working_on
from unidist.storage import Location

if TYPE_CHECKING:
    from unidist.pipeline.stages.audit import Audit
    from unidist.tuning.trials import Tuning

_ALL_RESULTS = (*results.OF_LABEL_SPACE, *results.OF_MODEL, *results.OF_EVALUATION, results.REPORT)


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
        space, review = unify_labels(workspace, plan, data, partitioned)
        earlier, training = _before_unified(workspace, plan, data, space, partitioned)
        find_correspondences(config, data, space)  # A fault in `matches` should not wait for the training.
        models = [*earlier, training.finish()]
        if config.complete.retrain:
            models.append(_completed_training(training).finish())
        publish_model(workspace, data, models[-1], partitioned)
        return evaluate_and_report(workspace, plan, data, space, review, models)


def train(config: Config, stage: Literal["partitioned", "unified"] | None, *, overwrite: bool = False) -> ModelStage:
    """Train one model. Without a `stage`, it is the first that this config has."""
    plan = plan_run(config, trains_partitioned=stage != "unified")
    is_partitioned = stage == "partitioned" or (stage is None and plan.has_partitioned_model)
    names = () if is_partitioned else (*results.OF_LABEL_SPACE, *results.OF_MODEL)
    with _started(plan, "train", names, overwrite, trains=True) as (workspace, plan, data):
        if is_partitioned:
            trained = partitioned_training(workspace, plan.config, data).finish()
            remember_training(workspace, plan.config)
            return trained
        partitioned = model_behind_costs(workspace, plan, data)
        space, _ = unify_labels(workspace, plan, data, partitioned)
        _, training = _before_unified(workspace, plan, data, space, partitioned)
        unified = training.finish()
        publish_model(workspace, data, unified, partitioned)
        return unified


def predict(config: Config, *, overwrite: bool = False) -> Location:
    """Write each head's result file for each validation set, and return their folder."""
    config = with_earlier_overrides(config, "train.")
    validated = [name for name, dataset in config.datasets.items() if dataset.val]
    names = [result_file_name(head, dataset) for dataset in validated for head in config.datasets]
    with _started(plan_run(config), "predict", names, overwrite) as (workspace, plan, data):
        publish_predictions(workspace, plan, data, finished_partitioned_model(workspace, plan, data))
    return config.output / results.PREDICTIONS


def unify(config: Config, *, overwrite: bool = False) -> LabelSpace:
    """Learn the label space, or take the one that is given, and write the report. No model is scored anew."""
    plan = plan_run(with_earlier_overrides(config, "train."))
    names = (*results.OF_LABEL_SPACE, results.REPORT)
    with _started(plan, "unify", names, overwrite, images=_opens_images(plan)) as (workspace, plan, data):
        _, review = unify_labels(workspace, plan, data, model_behind_costs(workspace, plan, data))
        return report_on(FinishedRun(workspace, plan, data), review, None).space


def evaluate(config: Config, *, overwrite: bool = False) -> JobResult:
    """Score the published model and those that led to it, and write the report."""
    with _finished_run(config, "evaluate", results.OF_EVALUATION, overwrite, images=True) as (finished, review):
        workspace, data, models = finished.workspace, finished.data, finished.models()
        # Thresholds that were chosen on more data sets than this config has are the better ones.
        has_all = set(models[-1].space.datasets) <= {dataset.name for dataset in data.datasets}
        thresholds = choose_thresholds(workspace, data, models[-1], []) if has_all else None
        metrics = publish_scores(workspace, finished.plan.config, data, models, thresholds)
        report_on(finished, review, finished.unmet_settings())
        return JobResult(finished.space, metrics)


def report(config: Config, *, overwrite: bool = False) -> JobResult:
    """Write the report on the published results."""
    with _finished_run(config, "report", (), overwrite, images=False) as (finished, review):
        return report_on(finished, review, finished.unmet_settings())


def audit(config: Config, *, overwrite: bool = False) -> "Audit":
    """Look for faults in the labels, and propose boxes if there is a trained model. Then write the report."""
    from unidist.pipeline.stages.audit import audit_data
    from unidist.pipeline.stages.completion import published_model

    with _finished_run(config, "audit", results.OF_AUDIT, overwrite, images=True) as (finished, review):
        workspace, data, space = finished.workspace, finished.data, finished.space
        data.require_images()
        model = None
        if finished.has_model:
            try:
                model = published_model(workspace, data, space)
            except InputError as error:
                log.warning("No boxes are proposed: %s", error)
        found = audit_data(workspace, finished.plan.config, data, space, model)
        proposals = list(found.completion.suggestions()) if found.completion else None
        splits = splits_with(workspace.output, results.LABEL_ISSUES, data)
        workspace.publish(audit_results(found.notes, found.issues, proposals), space_digest(space), splits=splits)
        report_on(finished, review, finished.unmet_settings())
        return found


def tune(config: Config, *, overwrite: bool = False) -> "Tuning":
    """Find the label space as `unify` does, and search the settings of a training on it. No model is published."""
    from unidist.pipeline.stages.tuning import require_tunable, tune_detector

    require_tunable(config)
    names = (*results.OF_LABEL_SPACE, *results.OF_TUNING)
    with _started(plan_run(config), "tune", names, overwrite, trains=True) as (workspace, plan, data):
        space, _ = unify_labels(workspace, plan, data, model_behind_costs(workspace, plan, data))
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
            space, _ = unify_labels(workspace, plan, data, None)
            return evaluate_and_report(workspace, plan, data, space, None, [])
        require_learnable(plan, data)
        frozen = frozen_model(workspace, read_model(base))
        require_mask_head(plan, frozen.has_masks)
        rows = rows_training(workspace, plan.config, data, frozen).finish()
        appended = appended_model(workspace, frozen, rows, with_fixed_classes(frozen.space, data.labels))
        space, _ = unify_labels(workspace, plan, data, appended)
        unified = expanded_model(workspace, appended, space, frozen)
        publish_model(workspace, data, unified, None)
        return evaluate_and_report(workspace, plan, data, space, None, [unified], unscored=[rows])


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
        require_packages(config.train.chosen_family.packages)
    data = load_data(workspace, config, images=images, fixed_labels=plan.earlier_labels)
    if trains:
        data.require_images()
    return workspace, replace(plan, config=resolve_preset(workspace, config, trains=trains)), data


@contextmanager
def _started(
    plan: Plan, command: str, names: Collection[str], overwrite: bool, *, images: bool = True, trains: bool = False
) -> Iterator[tuple[Workspace, Plan, CheckedData]]:
    """Begin a command that may publish the results with these `names`, and end it by saying what is stale."""
    config = plan.config
    if (trains or results.LABEL_SPACE in names) and not overwrite:
        _refuse_to_shrink_expansion(plan, command)
    inputs, provenance = _results_read_as_input(config), read_provenance(config.output)
    with working_on(config, command, names, seeds={"train": config.train.seed}, overwrite=overwrite, inputs=inputs) as (
        workspace
    ):
        # What was read before the lease counts only if it had to be recovered, from a record that is now replaced.
        ledger = read_ledger(config.output)
        provenance = (ledger and ledger.provenance) or provenance
        workspace.publish({}, **structs.asdict(provenance))
        workspace, plan, data = prepare(workspace, plan, images=images, trains=trains)
        workspace.publish({}, datasets=list(dict.fromkeys([*provenance.datasets, *config.datasets])))
        yield workspace, plan, data
        warn_if_stale(config.output, data)


@contextmanager
def _finished_run(
    config: Config, command: str, names: Collection[str], overwrite: bool, *, images: bool
) -> Iterator[tuple[FinishedRun, Review | None]]:
    """Begin a command that adds to an output's results. Only if there is no label space yet, it finds one."""
    plan = plan_run(with_earlier_overrides(config))
    is_first = not (config.output / results.LABEL_SPACE).is_file()
    names = (*names, results.REPORT, *(results.OF_LABEL_SPACE if is_first else ()))
    with _started(plan, command, names, overwrite, images=images or _opens_images(plan)) as (workspace, plan, data):
        finished = FinishedRun(workspace, plan, data)
        if is_first:
            _, review = unify_labels(workspace, plan, data, model_behind_costs(workspace, plan, data))
        else:
            review = finished.review()
        yield finished, review


def _opens_images(plan: Plan) -> bool:
    """Whether a model or its scores need all images checked, if only to see that they are unchanged."""
    output = plan.config.output
    return plan.needs_images or has_model(output) or (output / results.METRICS).is_file()


def _refuse_to_shrink_expansion(plan: Plan, command: str) -> None:
    config = plan.config
    keeps_classes = plan.fixed or config.label_space or config.train.start
    space = space_in(config.output) if is_expansion(config.output) else None
    if space and not keeps_classes and not set(space.datasets) <= config.datasets.keys():
        cause = f"this holds an expansion, and `unidist {command}` would replace its classes with this config's alone."
        raise SourceError(config.output, f"{cause} Repeat `unidist expand`, or add --overwrite.")


def _results_read_as_input(config: Config) -> list[str]:
    """A user may edit an output's label space or its resolved config, and run again with that very file."""
    names = []
    if config.label_space and config.label_space.resolved() in (
        config.output.resolved(),
        (config.output / results.LABEL_SPACE).resolved(),
    ):
        names.append(results.LABEL_SPACE)
    with suppress(InputError):  # It may be missing, or be any file of that name.
        resolved = plan_run(load_config(config.output / results.RESOLVED_CONFIG)).config
        if config_bytes(resolved) == config_bytes(config):
            names.append(results.RESOLVED_CONFIG)
    return names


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
