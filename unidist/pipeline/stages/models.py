"""Models that are made from other models without training. A class is a row, so these only copy and average rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from unidist.data.labels import Label
from unidist.labelspace.space import LabelSpace, partitioned_space
from unidist.models import CONFIG, MODEL, MODEL_FILES, WEIGHTS
from unidist.models.architecture import SoftmaxGroups
from unidist.models.config import ModelConfig, decode_model_config
from unidist.pipeline import results
from unidist.pipeline.model_folder import PublishedModel, model_files
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import Stage, checksum
from unidist.training import BEST


@dataclass(frozen=True)
class ModelStage:
    """A stage that holds, or will hold, a detector of `space`."""

    stage: Stage
    space: LabelSpace

    @property
    def name(self) -> str:
        return self.stage.name

    @cached_property
    def config(self) -> ModelConfig[Any]:
        return decode_model_config(self.stage.read(CONFIG), self.stage.folder / CONFIG)

    @property
    def has_masks(self) -> bool:
        return self.config.architecture.masks

    @property
    def has_frozen_backbone(self) -> bool:
        return self.config.architecture.has_frozen_backbone

    def softmax_groups_with(self, classes: int) -> SoftmaxGroups | None:
        """Return the groups of an expansion to so many classes. They leave the scores of this model's as they are."""
        return self.config.softmax_groups and self.config.softmax_groups.extended(classes)


def softmax_groups_in(space: LabelSpace, group: Sequence[int] | None = None) -> SoftmaxGroups:
    """Return the softmax groups of a space's classes. Without the `group` of each, they are all in one."""
    return SoftmaxGroups(list(group or [0] * len(space.classes)), [sorted(above) for above in space.ancestors()])


def frozen_model(workspace: Workspace, model: PublishedModel) -> ModelStage:
    """Return a copy of another run's model, as a stage of this one."""
    stage = workspace.stage("frozen", version=1, files={name: checksum(model.files[name]) for name in MODEL_FILES})
    if not stage.done:
        stage.finish(model.files)
    return ModelStage(stage, model.space)


def merged_model(workspace: Workspace, partitioned: ModelStage, space: LabelSpace) -> ModelStage:
    """Return the partitioned model with each class's rows averaged."""
    groups = [partitioned.space.class_ids(unified.members) for unified in space.classes]
    softmax_groups = softmax_groups_in(space) if partitioned.config.family.has_softmax_groups else None
    stage = workspace.stage(
        "merged", version=1, model=partitioned.stage.digest, groups=groups, softmax_groups=softmax_groups
    )
    if not stage.done:
        _merge_rows(partitioned, groups, softmax_groups, stage)
    return ModelStage(stage, space)


def appended_model(workspace: Workspace, frozen: ModelStage, rows: ModelStage, labels: Sequence[Label]) -> ModelStage:
    """Return the frozen model with a new data set's rows after its own. `labels` names them all."""
    stage = workspace.stage("appended", version=1, models=[frozen.stage.digest, rows.stage.digest])
    if not stage.done:
        from unidist.models.rows import append_rows
        from unidist.models.saved import load_model, save_model

        with keeping_torch_generator():
            old, new = load_model(frozen.stage.verified()), load_model(rows.stage.verified())
            save_model(append_rows(old, new, frozen.softmax_groups_with(len(labels))), stage.folder)
        stage.commit(MODEL_FILES)
    return ModelStage(stage, partitioned_space(labels))


def expanded_model(workspace: Workspace, appended: ModelStage, space: LabelSpace, frozen: ModelStage) -> ModelStage:
    """Return the model of an expanded label space.

    A fixed class keeps its row when a label joins it, so the model's scores for it stay as they were.
    """
    fixed = frozen.space
    added = [unified.members[0] for unified in space.classes[len(fixed.classes) :]]
    rows = [*range(len(fixed.classes)), *appended.space.class_ids(added)]
    stage = workspace.stage("unified", version=1, model=appended.stage.digest, rows=rows)
    if not stage.done:
        _merge_rows(appended, [(row,) for row in rows], frozen.softmax_groups_with(len(rows)), stage)
    return ModelStage(stage, space)


def model_results(model: ModelStage) -> dict[str, bytes | None]:
    """Return the files of model/, and of best/ if the training was validated."""
    files: dict[str, bytes | None] = {}
    for folder, prefix in ((MODEL, ""), (BEST, f"{BEST}/")):
        if prefix + WEIGHTS in model.stage.files:
            content = model_files(model.stage.read(prefix + WEIGHTS), model.stage.read(prefix + CONFIG), model.space)
            files |= {f"{folder}/{name}": data for name, data in content.items()}
    return files | {name: None for name in results.OF_MODEL if name not in files}


@contextmanager
def keeping_torch_generator() -> Iterator[None]:
    """Building a model draws random weights, which must not advance the generator of a program that calls us."""
    import torch

    with torch.random.fork_rng(devices=[]):
        yield


def _merge_rows(
    model: ModelStage, groups: Sequence[Sequence[int]], softmax_groups: SoftmaxGroups | None, target: Stage
) -> None:
    from unidist.models.rows import merge_rows
    from unidist.models.saved import load_model, save_model

    with keeping_torch_generator():
        save_model(merge_rows(load_model(model.stage.verified()), groups, softmax_groups), target.folder)
    target.commit(MODEL_FILES)
