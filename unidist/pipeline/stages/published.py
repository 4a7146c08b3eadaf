"""Finding an output's published model, and the models that it came from, among the stages."""

from collections.abc import Iterator

from unidist.errors import SourceError, some
from unidist.labelspace.align import bind
from unidist.labelspace.space import LabelSpace, partitioned_space
from unidist.models import MODEL, WEIGHTS
from unidist.pipeline.history import read_provenance
from unidist.pipeline.model_folder import read_model
from unidist.pipeline.results import LABEL_SPACE
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.models import ModelStage
from unidist.pipeline.staleness import labels_without_class
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import Manifest, Stage, checksum, read_manifests
from unidist.storage import Location


def in_terms_of(data: CheckedData, space: LabelSpace, source: Location) -> LabelSpace:
    """Return a stored label space with the data's labels as they are now. New labels get classes after its own."""
    return bind(space, data.labels, source) if labels_without_class(space, data) else space


def published_models(workspace: Workspace, data: CheckedData, advice: str) -> list[ModelStage]:
    """Return the models that led to the one in model/, and last that one, whatever settings trained it.

    It is refused if it cannot be scored on the data. The `advice` is for an output without a model.
    """
    model = read_model(workspace.output, advice)
    space = in_terms_of(data, model.space, model.folder / LABEL_SPACE)
    if new := [unified.name for unified in space.classes[len(model.space.classes) :]]:
        raise SourceError(model.folder, f"this model has no class for {some(new)}. Run `unidist run` again.")
    _require_same_splitting(workspace.output, data)

    weights = checksum(model.files[WEIGHTS])
    stored = [each for name in ("completed", "unified") for each in _stages(workspace, name)]
    found = next((each for each in stored if each[0].files[WEIGHTS].sha256 == weights), None)
    if found is None:  # Its stage was removed by hand.
        copy = workspace.stage("unified", version=1, weights=weights)
        copy.finish(model.files)
        return [ModelStage(copy, space)]
    return _lineage(workspace, data, space, *found)


def _lineage(
    workspace: Workspace, data: CheckedData, space: LabelSpace, manifest: Manifest, stage: Stage
) -> list[ModelStage]:
    model = ModelStage(stage, space)
    if stage.name == "completed":
        before = _with_digest(workspace, "unified", manifest.inputs["start"])
        return [*(_lineage(workspace, data, space, *before) if before else ()), model]
    merged = _with_digest(workspace, "merged", manifest.inputs.get("start"))
    partitioned = merged and _with_digest(workspace, "partitioned", merged[0].inputs["model"])
    if not merged or not partitioned or set(space.labels) != set(data.labels):
        return [model]
    if merged[0].inputs["groups"] != [list(group) for group in space.groups(data.labels)]:
        return [model]  # The labels have moved since, so the partitioned model's rows are no longer theirs.
    return [ModelStage(partitioned[1], partitioned_space(data.labels)), ModelStage(merged[1], space), model]


def _stages(workspace: Workspace, name: str) -> Iterator[tuple[Manifest, Stage]]:
    for manifest in read_manifests(workspace.output, name):
        if (stage := Stage(workspace.output, name, **manifest.inputs)).done:
            yield manifest, stage


def _with_digest(workspace: Workspace, name: str, digest: str | None) -> tuple[Manifest, Stage] | None:
    return next((each for each in _stages(workspace, name) if each[1].digest == digest), None)


def _require_same_splitting(output: Location, data: CheckedData) -> None:
    """Where both sides of a split have other images than in training, some may have crossed to the scored side."""
    then = read_provenance(output).splits.get(MODEL, {})
    for dataset in data.datasets:
        splits = {kind: split for kind, split in dataset.splits.items() if split.title in then}
        changed = {kind for kind, split in splits.items() if then[split.title].images != split.images_digest()}
        if "train" in changed and len(changed) > 1:
            cause = f"{dataset.name} is split otherwise than when this model was trained, so it may know images"
            raise SourceError(output / MODEL, f"{cause} that it would be scored on. Run `unidist run` again.")
