"""A run's label space: learned from merge costs, with or without fixed classes, or given."""

from unidist.config import config_bytes
from unidist.console import log
from unidist.data.top_up import cost_splits
from unidist.errors import InputError, SourceError
from unidist.labelspace.align import bind
from unidist.labelspace.formats.foreign import read_any_label_space
from unidist.labelspace.formats.tables import labels_bytes, merge_costs_bytes
from unidist.labelspace.review.cases import Review
from unidist.labelspace.review.findings import Findings
from unidist.labelspace.review.relations import relations_bytes
from unidist.labelspace.review.unsure import review_bytes
from unidist.labelspace.solve.expansion import expansion_bytes, expansion_rules, with_fixed_classes
from unidist.labelspace.solve.learn import learn_label_space
from unidist.labelspace.solve.rules import Rules, resolve_rules
from unidist.labelspace.space import LabelSpace, label_space_bytes, name_classes, read_label_space
from unidist.pipeline import results
from unidist.pipeline.model_folder import read_model
from unidist.pipeline.plan import Origin, Plan
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.costs import measure_ap_costs, measure_distortion, measure_name_distances
from unidist.pipeline.stages.detections import DetectionSource, FileDetections, ModelDetections
from unidist.pipeline.stages.models import ModelStage
from unidist.pipeline.stages.witnesses import hear_witnesses
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import fingerprint

_DOUBTS_SHOWN = 10


def given_space(plan: Plan, data: CheckedData) -> LabelSpace:
    """Return the label space of a plan that learns none, in terms of the data's labels."""
    config = plan.config
    if config.train.start is not None:
        model = read_model(config.train.start)
        file = model.folder / results.LABEL_SPACE
        space = bind(model.space, data.labels, file)
        if len(space.classes) > len(model.space.classes):
            raise SourceError(file, "the model has no class for some of these labels. Add them with `unidist expand`.")
        return space
    if config.label_space is not None:
        return bind(read_any_label_space(config.label_space), data.labels, config.label_space)
    return LabelSpace(name_classes([(label,) for label in range(len(data.labels))], data.labels))


def require_learnable(plan: Plan, data: CheckedData) -> Rules:
    """Refuse, before any training, what would keep the label space from being learned. Return the user's rules."""
    config, val = plan.config.unify, data.splits("val")
    if plan.origin in (Origin.MODEL, Origin.RESULT_FILES) and not val:
        raise InputError(
            f"datasets: the `{config.cost}` cost is measured on `val` splits, and there is none. Add them."
        )
    if plan.origin is Origin.RESULT_FILES:
        if config.cost == "distortion":
            raise InputError("unify.cost: `distortion` needs logits, which result files lack. Use `map`.")
        if config.rule == "mean":
            raise InputError("unify.rule: `mean` needs logits, which result files lack. Use `union`.")
        if config.top_up:
            raise InputError("unify.top_up: result files cover the validation images only. Take the setting out.")
    if config.masks and config.cost == "map" and not any(split.has_masks for split in val.values()):
        raise InputError("unify.masks: no validation split has a mask for every object. Take the setting out.")
    if plan.fixed is None:
        return resolve_rules(config, data.labels)
    return expansion_rules(config, plan.fixed, data.labels, data.ancestors)


def require_mask_head(plan: Plan, has_masks: bool) -> None:
    if plan.config.unify.masks and plan.config.unify.cost == "map" and not has_masks:
        raise InputError("unify.masks: the model has no masks. Set train.masks too.")


def learn_space(workspace: Workspace, plan: Plan, data: CheckedData, model: ModelStage | None) -> Review:
    """Measure the merges, and choose among them. In `model`, each label and each fixed class has a row."""
    config = plan.config.unify
    rules = require_learnable(plan, data)
    findings = _measure(workspace, plan, data, model)
    # An expansion has its own limit on a cost, so tau only decides which pairs have evidence.
    table = findings.candidates if plan.fixed is None else findings.tried
    if not table.exhaustive:
        log.warning(
            "Some connected labels form more than %d groups (unify.search_limit), so only the cheapest were "
            "grown further. A better label space may exist.",
            config.search_limit,
        )
    stage = workspace.stage(
        "solve",
        version=1,
        candidates=fingerprint([findings.labels, sorted(findings.tried.costs.items()), table.exhaustive]),
        tau=config.tau,
        reward=config.lambda_,
        weighting=config.weighting,
        rules=rules,
        **({"fixed": plan.fixed} if plan.fixed else {}),
    )
    if not stage.done:
        space = learn_label_space(findings.labels, table, config.lambda_, config.weighting, rules, plan.fixed)
        stage.finish({results.LABEL_SPACE: label_space_bytes(space)})
    return Review(findings, rules, read_label_space(stage.verified() / results.LABEL_SPACE))


def label_space_results(
    plan: Plan, data: CheckedData, space: LabelSpace, review: Review | None
) -> dict[str, bytes | None]:
    """Return the label space's file and the tables behind it. A table that it does not have is withdrawn."""
    files: dict[str, bytes | None] = dict.fromkeys(results.OF_LABEL_SPACE)
    labels = data.labels
    if review and plan.fixed:
        labels = [label for name in plan.fixed.datasets for label in plan.fixed.labels_of(name)] + labels
        files[results.EXPANSION] = expansion_bytes(review.findings)
    elif review:
        findings = review.findings
        cells = {group: findings.cells(group) for group in findings.candidates.costs}
        files[results.MERGE_COSTS] = merge_costs_bytes(findings.candidates, labels, cells)
        files[results.RELATIONS] = relations_bytes(findings.evidence, labels, plan.config.unify.tau)
        files[results.REVIEW] = review_bytes(review) if findings.jury else None
    return files | {
        results.LABELS: labels_bytes(labels),
        results.RESOLVED_CONFIG: config_bytes(plan.config),
        results.LABEL_SPACE: label_space_bytes(space),
    }


def warn_of_doubts(review: Review) -> None:
    groups = review.space.groups(review.findings.labels)
    doubts = [
        (unified.name, doubt)
        for unified, group in zip(review.space.classes, groups, strict=True)
        if len(group) > 1 and (doubt := review.merge(group).doubt)
    ]
    for name, doubt in doubts[:_DOUBTS_SHOWN]:
        log.warning("The class '%s' is a doubtful merge: %s.", name, doubt)
    if len(doubts) > _DOUBTS_SHOWN:
        log.warning("So are %d more; see the `doubt` column of %s.", len(doubts) - _DOUBTS_SHOWN, results.MERGE_COSTS)


def _measure(workspace: Workspace, plan: Plan, data: CheckedData, model: ModelStage | None) -> Findings:
    config = plan.config.unify
    if plan.origin is Origin.NAMES:
        return measure_name_distances(workspace, data.labels, config)
    if plan.origin is Origin.WITNESSES:
        return hear_witnesses(workspace, data, config)
    source: DetectionSource
    if model is None:
        source = FileDetections(plan.config, data, with_fixed_classes(plan.fixed, data.labels), plan.fixed)
    elif config.cost == "distortion":
        return measure_distortion(workspace, data, model, config)
    else:
        require_mask_head(plan, model.has_masks)
        splits = cost_splits(data.splits("val"), data.splits("train"), config.top_up)
        source = ModelDetections(workspace, data, model, splits, config)
    return measure_ap_costs(workspace, source, config, len(plan.fixed.classes) if plan.fixed else 0)
