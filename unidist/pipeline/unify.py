"""The label space of a run: learned from merge costs, or given."""

from unidist.config import FILE as CONFIG_FILE
from unidist.config import config_bytes
from unidist.console import log
from unidist.data.labels import find_label
from unidist.errors import InputError
from unidist.labelspace import space as space_file
from unidist.labelspace.align import bind
from unidist.labelspace.formats.foreign import read_any_label_space
from unidist.labelspace.formats.tables import LABELS, MERGE_COSTS, labels_bytes, merge_costs_bytes
from unidist.labelspace.review import relations
from unidist.labelspace.review.cases import Review
from unidist.labelspace.review.explain import reasons
from unidist.labelspace.solve.learn import learn_label_space
from unidist.labelspace.solve.rules import resolve_rules
from unidist.labelspace.space import LabelSpace, label_space_bytes, name_classes, read_label_space
from unidist.models import MODEL
from unidist.pipeline.costs import measure_merges
from unidist.pipeline.run import Run
from unidist.report import REPORT
from unidist.state.stage import fingerprint

_DOUBTS_SHOWN = 10


def unify(run: Run) -> LabelSpace:
    """Find the label space, and publish it with the tables behind it."""
    if space := _given_space(run):
        run.withdraw([MERGE_COSTS, relations.FILE])
    else:
        review = _learn(run)
        findings, space = review.findings, review.space
        run.review = review
        table = findings.candidates
        run.publish(
            MERGE_COSTS, merge_costs_bytes(table, run.labels, {group: findings.cells(group) for group in table.costs})
        )
        run.publish(relations.FILE, relations.relations_bytes(findings.evidence, run.labels, run.config.unify.tau))
        _warn_of_doubts(review)
    run.publish(CONFIG_FILE, config_bytes(run.config))
    run.publish(LABELS, labels_bytes(run.labels))
    run.publish(space_file.FILE, label_space_bytes(space), outdates=[REPORT])
    return space


def _given_space(run: Run) -> LabelSpace | None:
    config = run.config
    if config.train.start is not None:
        file = config.train.start / MODEL / space_file.FILE
        own = read_label_space(file)
        if len((space := bind(own, run.labels, file)).classes) > len(own.classes):
            raise InputError(
                f"{file}: the model has no class for some of these labels. Add them with `unidist expand`."
            )
        return space
    if config.label_space is not None:
        return bind(read_any_label_space(config.label_space), run.labels, config.label_space)
    if config.only is not None:
        return LabelSpace(name_classes([(label,) for label in range(len(run.labels))], run.labels))
    return None


def explain_pair(run: Run, first: str, second: str) -> str:
    if given := run.config.label_space or run.config.train.start or run.config.only:
        raise InputError(f"label_space: the merges are those of {given}, which gives no reasons.")
    pair = [find_label(reference, run.labels, "explain") for reference in (first, second)]
    if pair[0] == pair[1]:
        raise InputError(f"explain: '{first}' and '{second}' are the same label. Name two.")
    review = _learn(run)
    return "\n".join(reasons(pair[0], pair[1], review.findings, review.rules, review.space))


def _learn(run: Run) -> Review:
    config = run.config.unify
    rules = resolve_rules(config, run.labels)
    findings = measure_merges(run)
    table = findings.candidates
    if not table.exhaustive:
        log.warning(
            "Some connected labels form more than %d groups (unify.search_limit), so only the cheapest were "
            "grown further. A better label space may exist.",
            config.search_limit,
        )
    stage = run.stage(
        "solve",
        version=1,
        candidates=fingerprint([run.labels, sorted(findings.tried.costs.items()), table.exhaustive]),
        tau=config.tau,
        reward=config.lambda_,
        weighting=config.weighting,
        rules=rules,
    )
    if not stage.done:
        space = learn_label_space(run.labels, table, config.lambda_, config.weighting, rules)
        stage.finish({space_file.FILE: label_space_bytes(space)})
    return Review(findings, rules, read_label_space(stage.verified() / space_file.FILE))


def _warn_of_doubts(review: Review) -> None:
    groups = review.space.groups(review.findings.labels)
    doubts = [
        (own.name, doubt)
        for own, group in zip(review.space.classes, groups, strict=True)
        if len(group) > 1 and (doubt := review.merge(group).doubt)
    ]
    for name, doubt in doubts[:_DOUBTS_SHOWN]:
        log.warning("The class '%s' is a doubtful merge: %s.", name, doubt)
    if len(doubts) > _DOUBTS_SHOWN:
        log.warning("So are %d more; see the `doubt` column of %s.", len(doubts) - _DOUBTS_SHOWN, MERGE_COSTS)
