"""The stages that hold a model: partitioned, merged and unified."""

import json
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from unidist.console import log, track
from unidist.errors import InputError
from unidist.labelspace import space as space_file
from unidist.labelspace.space import LabelSpace, label_space_bytes, partitioned_space
from unidist.models import CONFIG, MODEL, MODEL_FILES
from unidist.models.architecture import Architecture
from unidist.pipeline.run import Run
from unidist.report import REPORT, metrics
from unidist.state.stage import Stage, checksum
from unidist.storage import Location
from unidist.training import BEST, CHECKPOINTS
from unidist.training.recipe import Recipe

if TYPE_CHECKING:
    from unidist.training.examples import TrainingSet

_VALIDATIONS, _LONGEST_WITHOUT_VALIDATION = 20, 5000
_BEST_FILES = [f"{BEST}/{name}" for name in MODEL_FILES]


@dataclass(frozen=True)
class Model:
    """A stage that holds, or will hold, a detector of `space`."""

    stage: Stage
    space: LabelSpace

    @property
    def has_masks(self) -> bool:
        return json.loads(self.stage.read(CONFIG))["architecture"].get("masks", False)


def partitioned_model(run: Run, *, may_train: bool = False) -> Model:
    """The model in which every label is a class."""
    if run.config.train.start is not None:
        raise InputError("train.start: this run goes on from a finished model, so it has no partitioned one.")
    training = Training(run, "partitioned", partitioned_space(run.labels), default_recipe(run))
    if not training.model.stage.done and not may_train:
        raise InputError(
            f"{run.config.output}: there is no partitioned model for these data and settings. Run "
            "`unidist train` with this config first, or give `predictions` in it."
        )
    return training.finish()


def merged_model(run: Run, partitioned: Model, space: LabelSpace) -> Model:
    """The partitioned model with each class's rows averaged."""
    groups = [partitioned.space.class_ids(unified.members) for unified in space.classes]
    stage = run.stage("merged", version=1, model=partitioned.stage.digest, groups=groups)
    if not stage.done:
        from unidist.models.cascade_rcnn.rows import merge_rows
        from unidist.models.saved import load_model, save_model

        save_model(merge_rows(load_model(partitioned.stage.verified()), groups), stage.folder)
        stage.commit(MODEL_FILES)
    return Model(stage, space)


def unified_training(run: Run, space: LabelSpace, merged: Model | None) -> "Training":
    """It goes on from the merged model or `train.start`, with other draws than those that trained that."""
    recipe = default_recipe(run)
    recipe = replace(recipe, steps=run.config.train.unified_steps or recipe.steps, seed=recipe.seed + bool(merged))
    if (base := run.config.train.start) is not None:
        start, architecture = frozen_model(run, base)
        if run.config.train.masks and not architecture.masks:
            raise InputError(f"train.masks: the model of {base} has no mask head. Give its weights as train.weights.")
        return Training(run, "unified", space, replace(recipe, architecture=architecture, seed=recipe.seed + 2), start)
    return Training(run, "unified", space, recipe, start=merged.stage if merged else None)


def frozen_model(run: Run, base: Location) -> tuple[Stage, Architecture]:
    """A copy of another run's model, as a stage of this one."""
    from unidist.models.saved import read_model_config

    files = {name: (base / MODEL / name).read() for name in MODEL_FILES}
    stage = run.stage("frozen", version=1, files={name: checksum(data) for name, data in files.items()})
    if not stage.done:
        stage.finish(files)
    return stage, read_model_config(stage.folder).architecture


def default_recipe(run: Run) -> Recipe:
    run.require_detector()
    config = run.config.train
    images = sum(len(annotations.images) for annotations in run.splits("train").values())
    return config.recipe(on_gpu=config.preset == "auto" and run.on_gpu, images=images)


def publish_model(run: Run, model: Model) -> None:
    for name in MODEL_FILES:
        run.publish(f"{MODEL}/{name}", model.stage.read(name), outdates=[metrics.FILE, REPORT])
    run.publish(f"{MODEL}/{space_file.FILE}", label_space_bytes(model.space))
    if set(_BEST_FILES) <= set(model.stage.files):
        for name in _BEST_FILES:
            run.publish(name, model.stage.read(name))
        run.publish(f"{BEST}/{space_file.FILE}", label_space_bytes(model.space))
    else:
        run.withdraw([*_BEST_FILES, f"{BEST}/{space_file.FILE}"])


def _shares(run: Run) -> dict[str, float]:
    sampling = run.config.train.sampling
    return {
        name: sampling.get(name, 1) if isinstance(sampling, dict) else len(own.images) if sampling == "size" else 1
        for name, own in run.splits("train").items()
    }


class Training:
    """One model's training. Its fingerprint knows which class each label is in, and no names."""

    def __init__(
        self,
        run: Run,
        name: str,
        space: LabelSpace,
        recipe: Recipe,
        start: Stage | None = None,
        *,
        rows_only: bool = False,
    ) -> None:
        self._run, self._recipe, self._start, self._rows_only = run, recipe, start, rows_only
        self._splits = run.splits("train")
        for dataset in run.datasets:
            if dataset.name not in self._splits:
                raise InputError(f"datasets.{dataset.name}: training needs a `train` split. Add one.")
        self._columns = {dataset: space.class_ids(own.labels) for dataset, own in self._splits.items()}
        self._ancestors = {
            dataset: [
                sorted(set(space.class_ids(run.ancestors[label]))) if run.ancestors[label] else []
                for label in own.labels
            ]
            for dataset, own in self._splits.items()
        }
        self._shares = _shares(run)
        has_masks = recipe.architecture.masks and not rows_only
        if (
            has_masks
            and not start
            and all(own.boxes.mask.null_count == len(own.boxes) for own in self._splits.values())
        ):
            raise InputError("train.masks: no training split has a mask. Add some, or take the setting out.")
        sets = [
            {
                "boxes": own.boxes_digest(),
                "masks": has_masks and own.masks_digest(),
                "ancestors": self._ancestors[dataset],
                "share": self._shares[dataset],
                "pictures": own.images_digest(),
                "columns": self._columns[dataset],
                "class_aware": run.config.datasets[dataset].class_aware,
            }
            for dataset, own in self._splits.items()
        ]
        stage = run.stage(
            name,
            version=3,
            recipe=recipe,
            sets=sets,
            classes=len(space.classes),
            start=start and start.digest,
        )
        self.model = Model(stage, space)

    def finish(self) -> Model:
        stage = self.model.stage
        if not stage.done:
            self._train()
        elif self._run.config.train.validate_every and _BEST_FILES[0] not in stage.files:
            log.warning("The %s model is finished, and is not trained again for train.validate_every.", stage.name)
        (stage.folder / CHECKPOINTS).delete_all()
        return self.model

    def _train(self) -> None:
        stage, run, recipe = self.model.stage, self._run, self._recipe
        from unidist.training.examples import Loading
        from unidist.training.loop import RESULT_FILES, TrainingJob, train

        config, classes = run.config.train, len(self.model.space.classes)
        usual_interval = recipe.steps // _VALIDATIONS if recipe.steps > _LONGEST_WITHOUT_VALIDATION else 0
        job = TrainingJob(
            recipe,
            [self._training_set(dataset) for dataset in self._splits],
            classes,
            stage.folder,
            start=self._start.verified() if self._start else None,
            weights=config.weights_file,
            rows_only=self._rows_only,
            checkpoint_seconds=config.checkpoint_seconds,
            validate_every=usual_interval if config.validate_every is None else config.validate_every,
            loading=Loading(round(config.cache_gigabytes * 1e9), config.most_skipped),
        )
        workers = self._workers()
        log.info(
            "Training the %s model: %d classes, %s at %d pixels, %d steps of %d images, %d %s workers.",
            *(stage.name, classes, recipe.architecture.backbone, recipe.architecture.image_size),
            *(recipe.steps, recipe.batch, workers, "GPU" if run.on_gpu else "CPU"),
        )
        with track(f"Training the {stage.name} model", recipe.steps) as tracker:
            run.cluster.train(train, job, workers, tracker, gpu=run.on_gpu, may_shrink=config.workers == "auto")
        stage.commit([*RESULT_FILES, *(stage.folder.files().keys() & _BEST_FILES)])

    def _training_set(self, dataset: str) -> "TrainingSet":
        from unidist.training.examples import TrainingSet
        from unidist.training.validation import sample_of

        class_aware, val = self._run.config.datasets[dataset].class_aware, self._run.splits("val").get(dataset)
        masks = self._recipe.architecture.masks and not self._rows_only
        own = TrainingSet.of(self._splits[dataset], self._columns[dataset], class_aware=class_aware, masks=masks)
        return replace(
            own, ancestors=self._ancestors[dataset], share=self._shares[dataset], validation=val and sample_of(val)
        )

    def _workers(self) -> int:
        workers, most = self._run.workers, len(self._recipe.micro_batches)
        if workers > most and (self._run.config.train.workers != "auto" or self._run.on_gpu):
            log.warning("A step has work for only %d workers. Raise train.batch to use %d.", most, workers)
        return min(workers, most)
