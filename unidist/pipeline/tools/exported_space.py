"""Which label space an export has: the output's, unless the config has moved on."""

from unidist.config import Config
from unidist.console import log
from unidist.errors import InputError, SourceError
from unidist.labelspace.align import bind
from unidist.labelspace.formats.foreign import read_any_label_space
from unidist.labelspace.solve.rules import RuleSources, resolve_rules
from unidist.labelspace.space import LabelSpace
from unidist.pipeline.plan import Plan, earlier_config
from unidist.pipeline.queries import review_of
from unidist.pipeline.results import EXPANSION, LABEL_SPACE
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.label_space import with_given_parents
from unidist.pipeline.staleness import space_digest, warn_if_stale
from unidist.storage import Location

_WITHOUT_SAY_IN_CLASSES = {"actors", "bootstrap"}  # of the `unify` settings


def source_of_space(config: Config) -> Location:
    source = config.label_space or config.output / LABEL_SPACE
    if config.label_space is None and not source.is_file():
        raise SourceError(source, "there is no label space yet. Run `unidist unify`, or set `label_space`.")
    return source


def exported_space(plan: Plan, data: CheckedData) -> LabelSpace:
    source = source_of_space(plan.config)
    space = bind(read_any_label_space(source, [dataset.name for dataset in data.datasets]), data.labels, source)
    return with_given_parents(_up_to_date(space, plan) if plan.learns else space, plan, data)


def _up_to_date(published: LabelSpace, plan: Plan) -> LabelSpace:
    """Return the output's label space, unless the config asks for another. That one is learned, and not published."""
    config = plan.config
    file = config.output / LABEL_SPACE
    is_expansion = (config.output / EXPANSION).is_file()  # It cannot be learned again from this config alone.
    changed = {} if is_expansion else _changed_settings(config)
    stated = [key for key, is_stated in changed.items() if is_stated]
    may_have_lost_a_rule = config.unify.rules is not None and not is_expansion  # No record has the file's content.
    if not stated and not may_have_lost_a_rule and _keeps_rules(published, plan.read_rules()):
        if changed:
            log.warning("%s is exported as it was learned: with %s, which this config lacks.", file, ", ".join(changed))
        warn_if_stale(config.output)
        return published

    stale = f"{file} is stale: it does not follow this config's {', '.join(stated) or 'rules'}."
    if is_expansion:
        log.warning("%s It is exported all the same; `unidist expand` brings it up to date.", stale)
        return published
    try:
        space = review_of(plan)[0].space
    except InputError as error:
        log.warning("%s It is exported all the same, since it cannot be learned again: %s", stale, error)
        return published
    if space_digest(space) != space_digest(published) or space.ancestors() != published.ancestors():
        log.warning("%s The export has the %d classes that do. Run `unidist unify`.", stale, len(space.classes))
    return space


def _keeps_rules(space: LabelSpace, sources: RuleSources) -> bool:
    rules, class_of, above = resolve_rules(sources, space.labels), space.class_ids(space.labels), space.ancestors()
    return (
        all(class_of[label] == class_of[group[0]] for group in rules.forced for label in group)
        and all(class_of[first] != class_of[second] for first, second in rules.forbidden)
        and all(space.classes[class_of[label]].name == name for label, name in rules.names.items())
        and all(class_of[parent] in above[class_of[child]] for child, parent in rules.parents)
        and all(class_of[parent] not in above[class_of[child]] for child, parent in rules.forbidden_parents)
    )


def _changed_settings(config: Config) -> dict[str, bool]:
    """Return the settings that differ from those behind the output's label space, and whether each is stated."""
    earlier = earlier_config(config.output)
    if earlier is None:
        return {}
    now = config.unify.model_dump(by_alias=True, exclude=_WITHOUT_SAY_IN_CLASSES)
    stated = config.unify.model_dump(by_alias=True, exclude_unset=True)
    before = earlier.unify.model_dump(by_alias=True)
    return {f"unify.{key}": key in stated for key, value in now.items() if value != before[key]}
