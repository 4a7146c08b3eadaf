"""The stages that train: the partitioned model, the unified one, and an expansion's new rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from unidist.config import Config
from unidist.console import log, track
from unidist.data.labels import Label
from unidist.data.table import Annotations
from unidist.data.targets import Targets
from unidist.errors import InputError
from unidist.labelspace.hierarchy import with_hierarchy
from unidist.labelspace.scored import ScoredSplit
from unidist.labelspace.space import ClassSet, LabelSpace, partitioned_space
from unidist.models import MODEL_FILES
from unidist.models.architecture import SoftmaxGroups
from unidist.pipeline.model_folder import read_model
from unidist.pipeline.packages import require_packages
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.features import as_seen_by
from unidist.pipeline.stages.inheritance import inherited_rows, matching_rows, shares_by_novelty, with_teachers_boxes
from unidist.pipeline.stages.models import ModelStage, frozen_model, keeping_torch_generator, softmax_groups_in
from unidist.pipeline.stages.preset import record_preset
from unidist.pipeline.stages.pretrained import INITIAL, first_model, pretrained_model
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import Stage, without_defaults
from unidist.training import BEST, CHECKPOINTS, LOSS_CURVE
from unidist.training.recipe import Recipe
from unidist.training.settings import PRETRAINED

if TYPE_CHECKING:
    from unidist.training.examples import TrainingSet
    from unidist.training.loop import TrainingJob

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
    completed: Mapping[str, Targets] = field(default_factory=dict)  # to train on, in place of the data sets' own
    pause: int | None = None  # the step after which it ends, short of the recipe's last
    paused: int | None = None  # the step at which an earlier part of it paused

    def __post_init__(self) -> None:
        splits = self.data.splits("train")
        for dataset in self.data.datasets:
            if dataset.splits and dataset.name not in splits:
                raise InputError(f"datasets.{dataset.name}: training needs a `train` split. Add one.")
        has_no_mask = all(split.boxes.mask.null_count == len(split.boxes) for split in splits.values())
        if self._trains_masks and not self.start and has_no_mask:
            raise InputError("train.masks: no training split has a mask. Add some, or take the setting out.")

    @cached_property
    def model(self) -> ModelStage:
        stage = self._stage()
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
        if not self.pause:
            (stage.folder / CHECKPOINTS).delete_all()
        return self.model

    def part(self, start: int, end: int) -> "Training":
        """Return the steps from `start` to `end`. The parts end with the very weights of the whole."""
        return replace(self, paused=start or None, pause=end if end < self.recipe.steps else None)

    @cached_property
    def _splits(self) -> dict[str, Annotations]:
        """The training splits, but for those of data sets whose labels are all left out."""
        mapping, splits = self.space.mapping, self.data.splits("train")
        used = {name: split for name, split in splits.items() if any(mapping[label] for label in split.labels)}
        if splits and not used:
            raise InputError(
                "classes: no label goes to any of them, so there is nothing to train on. See unify.assign."
            )
        return used

    @cached_property
    def _coarse_sets(self) -> list[ClassSet]:
        return [classes for classes in self.space.class_sets if len(classes) > 1]

    @property
    def _trains_masks(self) -> bool:
        return self.recipe.architecture.masks and not self.rows_only

    @cached_property
    def _softmax_groups(self) -> SoftmaxGroups | None:
        """Labels compete within their data set, and unified classes all with each other. Added rows with none."""
        if not self.recipe.family.has_softmax_groups:
            return None
        labels, space = self.data.labels, with_hierarchy(self.space.members_only(), self.data.ancestors)
        if self.name in ("unified", "completed"):
            return softmax_groups_in(space)
        datasets = [dataset.name for dataset in self.data.datasets]
        by_dataset = [datasets.index(label.dataset) for label in labels]
        return softmax_groups_in(space, range(len(labels)) if self.rows_only else by_dataset)

    @cached_property
    def _matching_rows(self) -> dict[Label, int]:
        teacher = (
            self.start if self.rows_only else first_model(self.workspace, self.config.train, self.data.splits("train"))
        )
        assert teacher is not None
        return matching_rows(self.workspace, self.data, teacher)

    @property
    def _samples_by_novelty(self) -> bool:
        settings = self.config.train
        has_teacher = settings.model is not None and settings.start is None
        return settings.sampling == "novelty" and has_teacher and len(self.data.splits("train")) > 1

    def _start_rows(self) -> list[list[int]] | None:
        """Return the rows of `start` that each class begins with, or None if that model goes on as it is."""
        classes = range(len(self.space.classes))
        if self.start is None:
            return None
        if self.rows_only or self.start.name in (PRETRAINED, INITIAL):
            inherits = self.recipe.family.inherits_rows if self.rows_only else self.config.train.model
            return inherited_rows(self._matching_rows, self.start, self.space) if inherits else [[] for _ in classes]
        return [[row] for row in classes] if self._softmax_groups else None

    def _stage(self) -> Stage:
        return self.workspace.stage(
            "paused" if self.pause else self.name,
            version=4,
            family=self.recipe.architecture.family,
            recipe=without_defaults(self.recipe),
            sets=[without_defaults(self._set_key(name, split)) for name, split in self._splits.items()],
            class_ancestors=[sorted(above) for above in self._class_ancestors],
            start=self.start and self.start.stage.digest,
            softmax_groups=self._softmax_groups,
            keeps=self.space.class_ids(self.data.labels) if self.config.train.keep_classes else None,
            pause=self.pause,
        )

    def _set_key(self, name: str, split: Annotations) -> dict[str, object]:
        """Return all that changes what is learnt from one data set. None stands for what it does not have."""
        targets, background_share = self._targets[name], self.config.train.background_share
        return {
            "boxes": split.boxes_digest(),
            "masks": self._trains_masks and split.masks_digest(),
            "ancestors": [sorted(above) for above in self._given_ancestors(split)],
            "share": "novelty" if self._samples_by_novelty else self._share(name, split),
            "pictures": split.images_digest(),
            "columns": self.space.class_ids(split.labels),
            "coarse": self._coarse_sets or None,
            "class_aware": self.config.datasets[name].class_aware,
            "partial": split.partial or None,
            "completed": targets.digest() if self.completed or targets.is_accepted.any() else None,
            "backgrounds": background_share if background_share and targets.backgrounds().any() else None,
        }

    @cached_property
    def _targets(self) -> dict[str, Targets]:
        """What is learnt from each data set's training split.

        The partitioned model gets no decisions, or deciding on a box could change the classes that it was decided in.
        """
        splits = self.data.splits("train")
        if self.completed:
            return dict(self.completed)
        if self.name == "partitioned" or not self.config.complete.decisions:
            return {name: Targets.of(split, self.space.class_ids(split.labels)) for name, split in splits.items()}
        from unidist.pipeline.stages.completion import decided_splits

        decided = decided_splits(self.config, self.data, self.space, own_labels_only=self.rows_only)
        return {name: decided[name, "train"].targets for name in splits}

    @cached_property
    def _class_ancestors(self) -> list[set[int]]:
        return self.space.ancestors()

    def _given_ancestors(self, split: Annotations) -> list[set[int]]:
        """Return the model's classes that the data put above each of a split's labels."""
        mapping = self.space.mapping
        class_of = {label: mapping[label][0] for label in self.data.labels if len(mapping[label]) == 1}
        ancestors = self.data.ancestors
        return [{class_of[above] for above in ancestors[label] if above in class_of} for label in split.labels]

    def _ancestors(self, split: Annotations, class_ids: Sequence[int]) -> list[list[int]]:
        """Return the model's classes above each of a split's `class_ids`: by the label space, and by the data."""
        given: dict[int, set[int]] = {}
        for class_id, above in zip(self.space.class_ids(split.labels), self._given_ancestors(split), strict=True):
            given[class_id] = given.get(class_id, above) & (above - {class_id})
        sets, above_class = self.space.class_sets, self._class_ancestors
        return [sorted(given.get(own, set()).union(*(above_class[index] for index in sets[own]))) for own in class_ids]

    def _share(self, dataset: str, split: Annotations) -> float:
        """Return how often a data set is drawn, against the others."""
        sampling = self.config.train.sampling
        if self._samples_by_novelty:
            sampling = shares_by_novelty(self.data, self._matching_rows)
        if isinstance(sampling, dict):
            return sampling.get(dataset, 1)
        return len(split.images) if sampling == "size" else 1

    def job(self) -> "TrainingJob":
        """Return all that the workers need, after finishing the stages behind it."""
        from unidist.training.examples import Loading
        from unidist.training.loop import TrainingJob
        from unidist.training.validation import MOST_IMAGES, usual_images, usual_interval

        recipe, settings, splits = self.recipe, self.config.train, self._splits
        interval, validated = settings.validate_every, MOST_IMAGES
        if interval is None:
            interval = usual_interval(recipe.steps)
            validated = usual_images(interval * recipe.batch, len(splits))
        record_preset(self.workspace, settings.preset)
        return TrainingJob(
            recipe,
            [self._training_set(name, split, validated) for name, split in splits.items()],
            len(self.space.classes),
            self.model.stage.folder,
            start=self.start.stage.verified() if self.start else None,
            weights=settings.weights_file,
            rows_only=self.rows_only,
            start_rows=self._start_rows(),
            softmax_groups=self._softmax_groups,
            checkpoint_seconds=settings.checkpoint_seconds,
            validate_every=interval,
            loading=Loading(round(settings.cache_gigabytes * 1e9), settings.most_skipped),
            pause=self.pause,
            paused=self.part(0, self.paused).model.stage.folder if self.paused else None,
        )

    def _train(self, stage: Stage) -> None:
        from unidist.training.loop import train

        workspace, recipe, job, workers = self.workspace, self.recipe, self.job(), self._usable_workers()
        log.info(
            f"Training the {self.name} model: {job.classes} classes, {recipe.architecture.title} at "
            f"{recipe.architecture.sides} pixels, {recipe.steps} steps of {recipe.batch} images, "
            f"{workers} {'GPU' if workspace.on_gpu else 'CPU'} workers."
        )
        with track(f"Training the {self.name} model", self.pause or recipe.steps) as tracker:
            may_shrink = self.config.train.workers == "auto"
            workspace.cluster.train(train, job, workers, tracker, gpu=workspace.on_gpu, may_shrink=may_shrink)
        _commit(stage)

    def _training_set(self, name: str, split: Annotations, validated: int) -> "TrainingSet":
        from unidist.training.examples import TrainingSet

        workspace, val = self.workspace, self.data.splits("val").get(name)
        targets = own = self._targets[name].within(len(self.space.classes) + len(self._coarse_sets))
        if self.config.train.keep_classes:
            teacher = pretrained_model(workspace, self.config.train)
            targets = with_teachers_boxes(workspace, self.data, teacher, targets, self.space)
        mirrored = None
        if self.start:
            seen = as_seen_by(workspace, self.start, targets.annotations)
            if self.recipe.second_view and seen is not targets.annotations:
                mirrored = as_seen_by(workspace, self.start, targets.annotations, self.recipe.second_view)
            targets = replace(targets, annotations=seen)
            val = val and as_seen_by(workspace, self.start, val)
        class_aware, share = self.config.datasets[name].class_aware, self.config.train.background_share
        return replace(
            TrainingSet.of(targets, class_aware=class_aware, masks=self._trains_masks, background_share=share),
            ancestors=self._ancestors(split, targets.classes.tolist()),
            coarse=self._coarse_sets,
            kept=targets.classes[len(own.classes) :].tolist(),
            share=self._share(name, split),
            mirrored=mirrored,
            validation=ScoredSplit.of(val.sample(validated), self.space) if val and validated else None,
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
    start = first_model(workspace, config.train, data.splits("train"))
    recipe = _recipe(config, data, start)
    return Training(workspace, config, data, "partitioned", partitioned_space(data.labels), recipe, start)


def unified_training(
    workspace: Workspace, config: Config, data: CheckedData, space: LabelSpace, start: ModelStage | None
) -> Training:
    """Return the training that goes on from `start`: the merged model, or a copy of the one in `train.start`."""
    if start and config.train.start and config.train.masks and not start.has_masks:
        raise InputError(
            f"train.masks: the model of {config.train.start} has no mask head. Give its weights as train.weights."
        )
    if start and config.train.start and start.has_frozen_backbone and config.train.tuned == "all":
        advice = " To tune all, give its `model` folder as train.model." if start.config.family.pretrained else ""
        log.warning("The backbone of train.start stays frozen.%s", advice)
    # The seed moves on, so that the images are drawn in another order than the one that trained `start`.
    seed = config.train.seed + (2 if config.train.start else 1 if start else 0)
    start = start or first_model(workspace, config.train, data.splits("train"))
    recipe = _recipe(config, data, start)
    recipe = replace(recipe, steps=config.train.unified_steps or recipe.steps, seed=seed)
    return Training(workspace, config, data, "unified", space, recipe, start)


def sole_training(workspace: Workspace, config: Config, data: CheckedData, space: LabelSpace) -> Training:
    """Return the unified training of a run that has no partitioned model."""
    start = frozen_model(workspace, read_model(config.train.start)) if config.train.start else None
    return unified_training(workspace, config, data, space, start)


def completed_training(unified: Training, completed: Mapping[str, Targets]) -> Training:
    """Return another round like the finished `unified` one, from its model and on the completed data."""
    recipe = replace(unified.recipe, seed=unified.recipe.seed + 2)
    return replace(unified, name="completed", recipe=recipe, start=unified.model, completed=completed)


def rows_training(workspace: Workspace, config: Config, data: CheckedData, frozen: ModelStage) -> Training:
    """Return the training of a new data set's classifier rows on a frozen model."""
    recipe = _recipe(config, data, frozen)
    recipe = replace(recipe, steps=config.train.unified_steps or recipe.steps)
    return Training(workspace, config, data, "rows", partitioned_space(data.labels), recipe, frozen, rows_only=True)


def _recipe(config: Config, data: CheckedData, start: ModelStage | None) -> Recipe:
    require_packages((start.config.family if start else config.train.chosen_family).packages)
    data.require_images()
    images = sum(len(split.images) for split in data.splits("train").values())
    return config.train.recipe(images=images, architecture=start.config.architecture if start else None)


def _commit(stage: Stage) -> None:
    stage.commit(_RESULT_FILES | (_BEST_FILES & stage.folder.files().keys()))


def _commit_if_trained(stage: Stage) -> None:
    """A damaged or missing manifest must not cost a training whose results are all there."""
    if stage.reusable_files() >= _RESULT_FILES:
        from unidist.models.saved import load_model

        with suppress(InputError), keeping_torch_generator():
            load_model(stage.folder)
            _commit(stage)
