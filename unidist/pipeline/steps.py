"""The steps of a command that publish a result, each with the record of what it was made from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from unidist.config import Config
from unidist.console import log
from unidist.errors import InputError
from unidist.labelspace.review.cases import Review
from unidist.labelspace.space import LabelSpace, label_space_bytes
from unidist.models import MODEL
from unidist.pipeline import results
from unidist.pipeline.finished import FinishedRun
from unidist.pipeline.history import lasting_overrides, read_provenance
from unidist.pipeline.model_folder import read_model
from unidist.pipeline.plan import Plan
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.evaluation import choose_thresholds, evaluate_models
from unidist.pipeline.stages.label_space import (
    given_space,
    label_space_results,
    learn_space,
    warn_of_doubts,
)
from unidist.pipeline.stages.models import (
    ModelStage,
    model_results,
)
from unidist.pipeline.stages.predictions import result_files
from unidist.pipeline.stages.report import render_report
from unidist.pipeline.staleness import space_digest, splits_with, warn_of_renumbering
from unidist.pipeline.workspace import Workspace


@dataclass(frozen=True)
class JobResult:
    """What a command leaves as an output's current results."""

    space: LabelSpace
    metrics: dict[str, Any]  # as in metrics.json; empty if no model was scored


def unify_labels(
    workspace: Workspace, plan: Plan, data: CheckedData, model: ModelStage | None
) -> tuple[LabelSpace, Review | None]:
    """Find the label space and publish it. Also return the reasons behind it, if it was learned."""
    learned = learn_space(workspace, plan, data, model) if plan.learns else None
    space = learned.review.space if learned else given_space(plan, data)
    files = label_space_results(plan, data, space, learned)
    if learned is None and workspace.has_published(results.LABEL_SPACE, label_space_bytes(space)):
        files = {name: content for name, content in files.items() if content is not None}  # Its tables still hold.
    warn_of_renumbering(workspace.output, space)
    workspace.publish(
        files,
        address=str(workspace.output),
        overrides=lasting_overrides(plan.config),
        rules=plan.read_rules_file().model_dump_json(),
        keeps_map_cost=read_provenance(workspace.output).keeps_map_cost and plan.config.unify.cost == "map",
    )
    if learned is None:
        return space, None
    warn_of_doubts(learned.review)
    return space, learned.review


def publish_model(workspace: Workspace, data: CheckedData, model: ModelStage, partitioned: ModelStage | None) -> None:
    """`partitioned` is the model that this one was trained on from, if any."""
    workspace.publish(model_results(model), **_made_from(workspace, MODEL, data, partitioned, masks=model.has_masks))


def publish_predictions(workspace: Workspace, plan: Plan, data: CheckedData, partitioned: ModelStage) -> None:
    for name, content in result_files(workspace, data, partitioned, plan.config.unify):
        workspace.publish({name: content})  # One at a time, since each may take gigabytes.
    workspace.publish({}, **_made_from(workspace, results.PREDICTIONS, data, partitioned))


def remember_training(workspace: Workspace, config: Config) -> None:
    """Have the next `unify` find the partitioned model that this config trained."""
    earlier = read_provenance(workspace.output).overrides
    others = {key: override for key, override in earlier.items() if not key.startswith("train.")}
    own = {key: override for key, override in lasting_overrides(config).items() if key.startswith("train.")}
    workspace.publish({}, overrides=others | own)


def publish_scores(
    workspace: Workspace, config: Config, data: CheckedData, models: Sequence[ModelStage], thresholds: bytes | None
) -> dict[str, Any]:
    """Publish the scores of `models`, with the `thresholds` of the last. None leaves those as they are."""
    evaluation = evaluate_models(workspace, config, data, models)
    files = evaluation.files() | ({results.MODEL_THRESHOLDS: thresholds} if thresholds else {})
    splits = splits_with(workspace.output, results.METRICS, data, masks=models[-1].has_masks)
    workspace.publish(files, space_digest(models[-1].space), splits=splits)
    return evaluation.metrics


def report_on(finished: FinishedRun, review: Review | None, unmet: str | None) -> JobResult:
    """Publish the report on a run's results. `unmet` is the sentence on settings that they do not follow."""
    workspace, metrics, models = finished.workspace, finished.metrics(), []
    with suppress(InputError):  # The scores are worth showing even without the model's samples.
        models = finished.models() if metrics else []
    if unmet:
        log.warning("%s: %s", finished.output, unmet)
    page = render_report(workspace, finished.plan.config, finished.data, finished.space, review, models, metrics, unmet)
    workspace.publish({results.REPORT: page})
    return JobResult(finished.space, metrics)


def evaluate_and_report(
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
        thresholds = choose_thresholds(
            workspace, data, models[-1], read_model(plan.base).thresholds if plan.base else []
        )
        metrics = publish_scores(workspace, plan.config, data, models, thresholds)
    workspace.publish(
        {results.REPORT: render_report(workspace, plan.config, data, space, review, [*unscored, *models], metrics)}
    )
    return JobResult(space, metrics)


def _made_from(
    workspace: Workspace, result: str, data: CheckedData, partitioned: ModelStage | None, *, masks: bool = False
) -> dict[str, Any]:
    """Return the fields of the provenance that change with a result of a model."""
    others = {name: each for name, each in read_provenance(workspace.output).partitioned.items() if name != result}
    return {
        "splits": splits_with(workspace.output, result, data, masks=masks),
        "partitioned": others | ({result: partitioned.stage.digest} if partitioned else {}),
    }
