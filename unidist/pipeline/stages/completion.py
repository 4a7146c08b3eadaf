"""Completion and the audit, on an output's models, and the config's detectors and decisions."""

from collections.abc import Mapping, Sequence

from unidist.completion.audit import audit_datasets
from unidist.completion.decisions import Decided, decide
from unidist.completion.gaps import Completion, complete_datasets, find_partial_labels
from unidist.completion.matching import MatchedSource
from unidist.completion.suggestions import read_decisions
from unidist.config import Config
from unidist.console import log
from unidist.data.labels import Label
from unidist.errors import ModelUnavailableError, SourceError, suggest
from unidist.labelspace.space import LabelSpace
from unidist.pipeline.audit_file import Audit
from unidist.pipeline.finished import FinishedRun
from unidist.pipeline.history import has_model
from unidist.pipeline.stages.box_features import embedder
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.detectors import TEACHER, matched_sources, teacher
from unidist.pipeline.stages.models import ModelStage
from unidist.pipeline.workspace import Workspace


def decided_splits(
    config: Config, data: CheckedData, space: LabelSpace, *, own_labels_only: bool = False
) -> dict[tuple[str, str], Decided]:
    """Return every split, by its data set and name, with the config's decisions on it.

    `own_labels_only` leaves out those that name a unified class, for a model that has only the data sets' labels.
    """
    file, names = config.complete.decisions, [dataset.name for dataset in data.datasets]
    decisions = read_decisions(file) if file else []
    named = {decision.suggestion.dataset for decision in decisions}
    for name in () if config.only else sorted(named.difference(names, config.unseen)):
        advice = suggest(name, names)
        log.warning("%s: the config has no data set '%s', so its rows are passed over.%s", file, name, advice)
    if own_labels_only or config.only:
        decisions = [decision for decision in decisions if not decision.suggestion.class_name]
    return decide(data.datasets, space.extended(), decisions, file)


def partial_labels(workspace: Workspace, config: Config, data: CheckedData) -> dict[Label, str]:
    """Return a sentence on each label that seems to be drawn only in part, by `train.model`."""
    return find_partial_labels(data.datasets, [teacher(workspace, config, data)])


def complete_data(
    workspace: Workspace, config: Config, data: CheckedData, space: LabelSpace, model: ModelStage
) -> Completion:
    """Propose the boxes for another round of `model`'s training. It has already taken what `train.model` knows."""
    sources = matched_sources(workspace, config, data, space, model)
    partial = _partial(data, sources)
    return _completed(config, data, space, [each for each in sources if each.name != TEACHER], partial)


def complete_run(run: FinishedRun, space: LabelSpace) -> Completion:
    """Propose boxes in every training split, with all detectors that the output and its config have."""
    config, data = run.config, run.data
    model = run.model_of(space) if has_model(run.output) else None
    sources = matched_sources(run.workspace, config, data, space, model)
    if not _searches_training_images(data, sources):
        raise SourceError(run.output, f"there is no model here, and no other detector. {_advice(config)}")
    return _completed(config, data, space, sources, _partial(data, sources))


def audit_data(
    workspace: Workspace, config: Config, data: CheckedData, space: LabelSpace, model: ModelStage | None
) -> Audit:
    """Audit every split. `model` is the output's trained one, if it has any."""
    sources = matched_sources(workspace, config, data, space, model)
    partial, proposals = _partial(data, sources), None
    if _searches_training_images(data, sources):
        completion = _completed(config, data, space, sources, partial)
        notes, proposals = completion.notes, list(completion.suggestions())
    else:
        lack = "No detector has searched the training images, so no boxes are proposed, or found missing or bad there."
        notes = [*partial.values(), *(note for each in sources for note in each.notes), f"{lack} {_advice(config)}"]
    if not sources:
        data.require_images()
    has_images = all(split.image_folder for dataset in data.datasets for split in dataset.splits.values())
    embed = embedder(workspace, config, data) if has_images else None
    try:
        issues, more = audit_datasets(data.datasets, space, embed, sources, partial)
    except ModelUnavailableError as error:
        if not sources:
            raise
        issues, more = audit_datasets(data.datasets, space, None, sources, partial)
        more.append(f"{error} So no crops are looked at for wrong labels. unify.image_model may name a folder.")
    return Audit(issues, proposals, notes + more)


def _partial(data: CheckedData, sources: Sequence[MatchedSource]) -> dict[Label, str]:
    return find_partial_labels(data.datasets, [each.source for each in sources])


def _completed(
    config: Config, data: CheckedData, space: LabelSpace, sources: Sequence[MatchedSource], partial: Mapping[Label, str]
) -> Completion:
    decided = decided_splits(config, data, space)
    return complete_datasets(data.datasets, space, sources, config.complete.precision, partial, decided)


def _searches_training_images(data: CheckedData, sources: Sequence[MatchedSource]) -> bool:
    return any(source.searched(split).any() for source in sources for split in data.splits("train").values())


def _advice(config: Config) -> str:
    if not config.has_predictions:
        return "Name one under complete.detectors, or run `unidist run` with this config first."
    head, dataset = next(iter(config.datasets)), next(reversed(config.datasets))
    return (
        "`predictions` are of the validation images only. Give each detector's results on the training images too, as "
        f"in `complete: {{detectors: {{{head}: {{results: {{{dataset}: {{train: FILE}}}}}}}}}}`."
    )
