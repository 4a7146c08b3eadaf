"""The stages that train: the partitioned model, the unified one, and an expansion's new rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from unidist.config import Config
from unidist.console import log, track
from unidist.data.table import Annotations
from unidist.errors import InputError
from unidist.labelspace.hierarchy import with_hierarchy
from unidist.labelspace.space import LabelSpace, partitioned_space
from unidist.models import MODEL_FILES
from unidist.models.architecture import Architecture
from unidist.pipeline.packages import require_detector
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.models import ModelStage, keeping_torch_generator
from unidist.pipeline.stages.preset import record_preset
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import Stage
from unidist.training import BEST, CHECKPOINTS, LOSS_CURVE
from unidist.training.recipe import Recipe

if TYPE_CHECKING:
    from unidist.training.examples import TrainingSet

_VALIDATIONS = 20  # in a long training
_LONGEST_WITHOUT_VALIDATION = 5000  # steps
_RESULT_FILES = {*MODEL_FILES, LOSS_CURVE}
_BEST_FILES = {f"{BEST}/{name}" for name in MODEL_FILES}


@dataclass(frozen=True)
class Training:
    """One model's training, done or not. Its fingerprint knows which class each label is in, and no names."""

    workspace: Workspace
    config: Config
    data: CheckedData
    name: str
    space: LabelSpace
    recipe: Recipe
    start: ModelStage | None = None
    rows_only: bool = False  # train new classifier rows on `start`, and nothing else

    def __post_init__(self) -> None:
        splits = self.data.splits("train")
        for dataset in self.data.datasets:
            if dataset.name not in splits:
                raise InputError(f"datasets.{dataset.name}: training needs a `train` split. Add one.")
        has_no_mask = all(split.boxes.mask.null_count == len(split.boxes) for split in splits.values())
        if self._trains_masks and not self.start and has_no_mask:
            raise InputError("train.masks: no training split has a mask. Add some, or take the setting out.")

    @cached_property
    def model(self) -> ModelStage:
        stage = self._stage(self._class_ancestors)
        if not stage.done:
            _commit_if_trained(stage)
        return ModelStage(stage, self.space)

    def finish(self) -> ModelStage:
        """Train, resume, or find the model done."""
        stage = self.model.stage
        if not stage.done:
            self._train(stage)
        elif self.config.train.validate_every and _BEST_FILES.isdisjoint(stage.files):
            log.warning("The %s model is finished, and is not trained again for train.validate_every.", self.name)
        (stage.folder / CHECKPOINTS).delete_all()
        return self.model

    @property
    def _trains_masks(self) -> bool:
        return self.recipe.architecture.masks and not self.rows_only

    def _stage(self, class_ancestors: Sequence[set[int]]) -> Stage:
        sets = [
            {
                "boxes": split.boxes_digest(),
                "masks": self._trains_masks and split.masks_digest(),
                "ancestors": self._ancestors(split, class_ancestors),
                "share": self._share(name, split),
                "pictures": split.images_digest(),
                "columns": self.space.class_ids(split.labels),
                "class_aware": self.config.datasets[name].class_aware,
            }
            for name, split in self.data.splits("train").items()
        ]
        return self.workspace.stage(
            self.name,
            version=3,
            recipe=self.recipe,
            sets=sets,
            classes=len(self.space.classes),
            start=self.start and self.start.stage.digest,
        )

    @cached_property
    def _class_ancestors(self) -> list[set[int]]:
        """The classes above each class, from the label space.

        In version 0.1.0, a label did not get the ancestors of the labels that it merged with. A training that was
        begun so goes on so, as long as the space has no other parents than the data's.
        """
        ancestors = self.space.ancestors()
        flat = replace(self.space, classes=tuple(replace(unified, parents=()) for unified in self.space.classes))
        is_of_data = any(ancestors) and with_hierarchy(flat, self.data.ancestors).ancestors() == ancestors
        return flat.ancestors() if is_of_data and self._stage(flat.ancestors()).folder.files() else ancestors

    def _ancestors(self, split: Annotations, class_ancestors: Sequence[set[int]]) -> list[list[int]]:
        """Return the model's classes above each of a split's labels: by its class, and by its own data set."""
        class_of = dict(zip(self.data.labels, self.space.class_ids(self.data.labels), strict=True))
        above = []
        for label in split.labels:
            given = {class_of[ancestor] for ancestor in self.data.ancestors[label] if ancestor in class_of}
            above.append(sorted(given | class_ancestors[class_of[label]]))
        return above

    def _share(self, dataset: str, split: Annotations) -> float:
        """Return how often a data set is drawn, against the others."""
        sampling = self.config.train.sampling
        if isinstance(sampling, dict):
            return sampling.get(dataset, 1)
        return len(split.images) if sampling == "size" else 1

    def _train(self, stage: Stage) -> None:
        from unidist.training.examples import Loading
        from unidist.training.loop import TrainingJob, train

        workspace, recipe, settings = self.workspace, self.recipe, self.config.train
        usual_interval = recipe.steps // _VALIDATIONS if recipe.steps > _LONGEST_WITHOUT_VALIDATION else 0
        job = TrainingJob(
            recipe,
            [self._training_set(name, split) for name, split in self.data.splits("train").items()],
            len(self.space.classes),
            stage.folder,
            start=self.start.stage.verified() if self.start else None,
            weights=settings.weights_file,
            rows_only=self.rows_only,
            checkpoint_seconds=settings.checkpoint_seconds,
            validate_every=usual_interval if settings.validate_every is None else settings.validate_every,
            loading=Loading(round(settings.cache_gigabytes * 1e9), settings.most_skipped),
        )
        workers = self._usable_workers()
        record_preset(workspace, settings.preset)
        log.info(
            f"Training the {self.name} model: {job.classes} classes, {recipe.architecture.backbone} at "
            f"{recipe.architecture.image_size} pixels, {recipe.steps} steps of {recipe.batch} images, "
            f"{workers} {'GPU' if workspace.on_gpu else 'CPU'} workers."
        )
        with track(f"Training the {self.name} model", recipe.steps) as tracker:
            may_shrink = settings.workers == "auto"
            workspace.cluster.train(train, job, workers, tracker, gpu=workspace.on_gpu, may_shrink=may_shrink)
        _commit(stage)

    def _training_set(self, name: str, split: Annotations) -> "TrainingSet":
        from unidist.training.examples import TrainingSet
        from unidist.training.validation import sample_of

        columns = self.space.class_ids(split.labels)
        class_aware = self.config.datasets[name].class_aware
        val = self.data.splits("val").get(name)
        return replace(
            TrainingSet.of(split, columns, class_aware=class_aware, masks=self._trains_masks),
            ancestors=self._ancestors(split, self._class_ancestors),
            share=self._share(name, split),
            validation=val and sample_of(val),
        )

    def _usable_workers(self) -> int:
        offered, most = self.workspace.worker_count, len(self.recipe.micro_batches)
        if offered > most and (self.config.train.workers != "auto" or self.workspace.on_gpu):
            log.warning("A step has work for only %d workers. Raise train.batch to use %d.", most, offered)
        return min(offered, most)


def partitioned_training(workspace: Workspace, config: Config, data: CheckedData) -> Training:
    """Return the training of the model in which every label is a class."""
    if config.train.start is not None:
        raise InputError("train.start: this run goes on from a finished model, so it has no partitioned one.")
    return Training(workspace, config, data, "partitioned", partitioned_space(data.labels), _recipe(config, data))


def unified_training(
    workspace: Workspace, config: Config, data: CheckedData, space: LabelSpace, start: ModelStage | None
) -> Training:
    """Return the training that goes on from `start`: the merged model, or a copy of the one in `train.start`."""
    recipe = _recipe(config, data)
    recipe = replace(recipe, steps=config.train.unified_steps or recipe.steps)
    # The seed moves on, so that the images are drawn in another order than the one that trained `start`.
    if start and config.train.start:
        if config.train.masks and not start.has_masks:
            raise InputError(
                f"train.masks: the model of {config.train.start} has no mask head. Give its weights as train.weights."
            )
        recipe = replace(recipe, architecture=_architecture_of(start), seed=recipe.seed + 2)
    elif start:
        recipe = replace(recipe, seed=recipe.seed + 1)
    return Training(workspace, config, data, "unified", space, recipe, start)


def rows_training(workspace: Workspace, config: Config, data: CheckedData, frozen: ModelStage) -> Training:
    """Return the training of a new data set's classifier rows on a frozen model."""
    recipe = _recipe(config, data)
    recipe = replace(recipe, architecture=_architecture_of(frozen), steps=config.train.unified_steps or recipe.steps)
    return Training(workspace, config, data, "rows", partitioned_space(data.labels), recipe, frozen, rows_only=True)


def _recipe(config: Config, data: CheckedData) -> Recipe:
    require_detector()
    data.require_images()
    return config.train.recipe(images=sum(len(split.images) for split in data.splits("train").values()))


def _architecture_of(model: ModelStage) -> Architecture:
    from unidist.models.saved import read_model_config

    return read_model_config(model.stage.folder).architecture


def _commit(stage: Stage) -> None:
    stage.commit(_RESULT_FILES | (_BEST_FILES & stage.folder.files().keys()))


def _commit_if_trained(stage: Stage) -> None:
    """A damaged or missing manifest must not cost a training whose results are all there."""
    if stage.reusable_files() >= _RESULT_FILES:
        from unidist.models.saved import load_model

        with suppress(InputError), keeping_torch_generator():
            load_model(stage.folder)
            _commit(stage)
