"""A finished run, as `report`, `evaluate`, `audit` and `export` see it. Nothing here publishes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from unidist.config import Config
from unidist.console import log
from unidist.errors import InputError, SourceError
from unidist.labelspace.formats.foreign import read_any_label_space
from unidist.labelspace.review.cases import Review
from unidist.labelspace.settings import RulesFile
from unidist.labelspace.space import LabelSpace
from unidist.pipeline.history import earlier_config, has_model, is_expansion, read_provenance
from unidist.pipeline.plan import Plan, plan_run
from unidist.pipeline.results import LABEL_SPACE, METRICS, TUNED_SPACE
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.label_space import given_space, learn_space, model_behind_costs, with_given_rules
from unidist.pipeline.stages.models import ModelStage, merged_model
from unidist.pipeline.stages.published import in_terms_of, published_models
from unidist.pipeline.staleness import space_digest, stale_results
from unidist.pipeline.workspace import Workspace
from unidist.report.metrics import read_metrics
from unidist.storage import Location

_WITHOUT_SAY_IN_CLASSES = {"actors", "bootstrap", "rules"}  # of the `unify` settings. The rules file counts by content.
_TRAIN_FIRST = "Run `unidist train` first."


@dataclass(frozen=True)
class FinishedRun:
    """The results that an output has published, beside a config and its data as they are now."""

    workspace: Workspace
    plan: Plan
    data: CheckedData

    @property
    def output(self) -> Location:
        return self.workspace.output

    @property
    def is_expansion(self) -> bool:
        return is_expansion(self.output)

    @property
    def has_model(self) -> bool:
        return has_model(self.output)

    @cached_property
    def space(self) -> LabelSpace:
        file = self.output / LABEL_SPACE
        return in_terms_of(self.data, read_any_label_space(file), file)

    def models(self) -> list[ModelStage]:
        """Return the published model after those that led to it, or else the partitioned and the merged one."""
        if self.has_model:
            return published_models(self.workspace, self.data, _TRAIN_FIRST)
        partitioned = model_behind_costs(self.workspace, self.plan, self.data)
        if partitioned is None:
            raise SourceError(self.output, f"there is no model to evaluate. {_TRAIN_FIRST}")
        if set(self.space.labels) != set(self.data.labels) or not all(each.members for each in self.space.classes):
            raise SourceError(self.output / LABEL_SPACE, "this has other labels than the data. Run `unidist unify`.")
        return [partitioned, merged_model(self.workspace, partitioned, self.space)]

    def metrics(self) -> dict[str, Any]:
        """Return the published scores, unless they are stale or the file is no longer as it was published."""
        file = self.output / METRICS
        is_published = self.workspace.has_published(METRICS, file.read_if_present() or b"")
        is_stale = not stale_results(self.output, self.data).keys().isdisjoint({METRICS, LABEL_SPACE})
        return read_metrics(file) if is_published and not is_stale else {}

    def review(self) -> Review | None:
        """Return the reasons behind the label space, if its settings still lead to it."""
        plan, rules = self.plan, read_provenance(self.output).rules
        if self.earlier and plan_run(self.earlier).learns:
            settings = {"unify": self.earlier.unify, "train": self.earlier.train, "label_space": None}
            plan = plan_run(plan.config.model_copy(update=settings))
            plan = replace(plan, earlier_rules=RulesFile.model_validate_json(rules) if rules else None)
        if self.is_expansion or not plan.learns:
            return None
        try:
            review = self._learned(plan)
        except InputError as error:
            log.warning("The report cannot give the reasons for the merges: %s", error)
            return None
        return review if space_digest(review.space) == space_digest(self.space) else None

    def unmet_settings(self) -> str | None:
        """Return a sentence if the config now asks for another label space than the published one."""
        if self.plan.learns:
            keys = self._changed_settings()
        else:
            keys = ["label_space or rules"] if _differ(self._given, self.space) else []
        advice = f"`unidist {'expand' if self.is_expansion else 'unify'}` brings it up to date."
        return f"{LABEL_SPACE} is stale: it does not follow this config's {', '.join(keys)}. {advice}" if keys else None

    def space_to_export(self) -> LabelSpace:
        """Return the published label space, unless the config or its labels ask for another, which is not published."""
        if self.plan.config.label_space and not (self.output / LABEL_SPACE).is_file():
            return given_space(self.plan, self.data)
        stale, unmet = stale_results(self.output, self.data), self.unmet_settings()
        for sentence in filter(None, (unmet, *stale.values())):
            log.warning("%s: %s", self.output, sentence)
        if self.is_expansion:
            return self.space
        if not self.plan.learns:
            return self._given
        if unmet or LABEL_SPACE in stale:
            try:
                space = self._learned(self.plan).space
            except InputError as error:
                log.warning("It is exported with the rules applied, since it cannot be learned again: %s", error)
            else:
                log.warning("The export has the %d classes that `unidist unify` would give.", len(space.classes))
                return space
        return with_given_rules(self.space, self.plan, self.data)

    @cached_property
    def _given(self) -> LabelSpace:
        """The label space of a plan that learns none. The published one stands in for a source that is gone since."""
        source = _source_of_classes(self.plan.config)
        is_gone = source and not (source.is_file() or source.is_folder())
        if is_gone and self.earlier and source == _source_of_classes(self.earlier):
            return with_given_rules(self.space, self.plan, self.data)
        return given_space(self.plan, self.data)

    def _learned(self, plan: Plan) -> Review:
        model = model_behind_costs(self.workspace, plan, self.data)
        return learn_space(self.workspace, plan, self.data, model).review

    @cached_property
    def earlier(self) -> Config | None:
        """The config behind the label space."""
        return earlier_config(self.output)

    def _changed_settings(self) -> list[str]:
        """Return the settings in which the config differs from the one behind the label space.

        Where that one's overrides are not known, a setting that this config does not state may have been one.
        """
        if self.earlier is None:
            return []
        settings, rules = self.plan.config.unify, read_provenance(self.output).rules
        source = _source_of_classes(self.earlier)
        if rules is not None and source and source.name != TUNED_SPACE:
            return ["unify.cost"]  # Its classes were given, and are now to be learned.
        knows_overrides = rules is not None and not source and not self.is_expansion
        ignored = _WITHOUT_SAY_IN_CLASSES | ({"descriptions"} if self.is_expansion else set())
        now = settings.model_dump(by_alias=True, exclude=ignored, exclude_unset=not knows_overrides)
        before = self.earlier.unify.model_dump(by_alias=True)
        changed = [key for key, value in now.items() if value != before[key]]
        if rules not in (None, self.plan.read_rules_file().model_dump_json()) and (settings.rules or knows_overrides):
            changed.append("rules")
        return [f"unify.{key}" for key in changed]


def _source_of_classes(config: Config) -> Location | None:
    return config.train.start or config.label_space


def _differ(one: LabelSpace, other: LabelSpace) -> bool:
    return space_digest(one) != space_digest(other) or one.ancestors() != other.ancestors()
