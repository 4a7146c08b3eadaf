"""Where the detections behind merge costs come from: a model of ours, or users' result files."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from unidist.config import Config
from unidist.console import log
from unidist.data.checks.problems import Problem, Problems
from unidist.data.classes import Classes
from unidist.data.dataset import Dataset
from unidist.data.labels import Label
from unidist.data.results.files import read_mask_results, read_results
from unidist.data.table import Annotations, Arrays, Detections, joined_arrays
from unidist.data.top_up import top_up_images, topped_up
from unidist.errors import InputError
from unidist.labelspace import Group
from unidist.models.tasks import Detect, GatherLogits, unpacked_masks
from unidist.parallel import map_in_threads
from unidist.pipeline.models import Model
from unidist.pipeline.predictions import predict_every_head, prediction_stage, read_detections, read_masks
from unidist.pipeline.run import Run
from unidist.pipeline.shards import read_shards
from unidist.state.stage import checksum
from unidist.storage import Location

if TYPE_CHECKING:
    from unidist.labelspace.costs.scorer import MergeScorer
    from unidist.scoring.mask_table import MaskTable
    from unidist.scoring.truth import Truth


_NO_MASKS = "unify.masks: the model has no masks. Set train.masks too."


class Source(ABC):
    """Detections of `labels` on the run's validation sets. They are loaded only if a stage has work to do."""

    def __init__(
        self, run: Run, labels: Sequence[Label], splits: Mapping[str, Annotations], detections: object, rule: object
    ) -> None:
        self.run, self.labels, self._splits = run, labels, splits
        self.inputs: dict[str, object] = {  # stands for `union` in fingerprints
            "labels": [(label.dataset, label.id) for label in labels],
            "truth": {dataset: split.boxes_digest() for dataset, split in self._splits.items()},
            "detections": detections,
        }
        self._with_masks = matched_on_masks(run)
        if self._with_masks:
            self.inputs["masks"] = {name: self._splits[name].masks_digest() for name in sorted(self._with_masks)}
        self.rule_inputs = self.inputs | {"rule": rule}  # and this for `under_rule`

    @cached_property
    def union(self) -> "MergeScorer":
        from unidist.labelspace.costs.merged import Union
        from unidist.labelspace.costs.scorer import MergeScorer

        def on(dataset: str) -> tuple["Truth", Union]:
            truth, table = self._truth(dataset)
            parts = (
                part if table is None else replace(part, xywh=table.placed(part.image, part.xywh, masks))
                for part, masks in self._detections(dataset)
            )
            union = Union.of(parts, len(self.labels))
            return truth if table is None else table.truth(), union

        found = dict(zip(self._splits, map_in_threads(lambda _, name: on(name), None, list(self._splits)), strict=True))
        truths = {dataset: truth for dataset, (truth, _) in found.items()}
        return MergeScorer(self.labels, truths, {dataset: union for dataset, (_, union) in found.items()})

    def _truth(self, dataset: str) -> "tuple[Truth, MaskTable | None]":
        from unidist.scoring.truth import index_truth

        truth = index_truth(self._splits[dataset])
        if dataset not in self._with_masks:
            return truth, None
        from unidist.scoring.mask_table import MaskTable

        return truth, MaskTable(self._splits[dataset], truth)

    def under_rule(self, components: Sequence[Group]) -> "MergeScorer":
        """The trial that merges labels within each of `components` by the config's rule."""
        return self.union

    @abstractmethod
    def _detections(self, dataset: str) -> Iterator[tuple[Detections, pa.Array | None]]:
        """With their masks, if those are what is matched."""


class ModelSource(Source):
    """Class k of the model is `labels[k]`."""

    def __init__(self, run: Run, labels: Sequence[Label], model: Model) -> None:
        if run.config.unify.masks and not model.has_masks:
            raise InputError(_NO_MASKS)
        self._model, self._stages = model, predict_every_head(run, model)
        self._floor, self._averages = run.config.unify.score_floor, run.config.unify.rule != "union"
        rule = ["mean", model.stage.digest, self._floor] if self._averages else "union"
        self._top_ups, splits = _top_ups(run), run.splits("val")
        splits |= {dataset: topped_up(splits[dataset], more) for dataset, more in self._top_ups.items()}
        task = Detect(list(range(len(labels))), self._floor)
        digests = {dataset: stage.digest for dataset, stage in self._stages.items()}
        self._top_up_stages = {name: prediction_stage(run, model, more, task) for name, more in self._top_ups.items()}
        digests |= {f"{dataset}/train": stage.digest for dataset, stage in self._top_up_stages.items()}
        super().__init__(run, labels, splits, digests, rule)

    def under_rule(self, components: Sequence[Group]) -> "MergeScorer":
        """For `mean`, run the model a second time, now that it is known whose logits are needed."""
        from unidist.labelspace.costs.merged import Mean

        if not self._averages:
            return self.union
        detectors, truths = {}, dict(self.union.truths)
        for dataset, split in self.run.splits("val").items():
            wanted: dict[int, Sequence[int]] = {
                number: members
                for number, members in enumerate(components)
                if any(self.labels[member].dataset == dataset for member in members)
            }
            if wanted:
                task = GatherLogits(wanted, self._floor, dataset in self._with_masks)
                arrays = joined_arrays(read_shards(prediction_stage(self.run, self._model, split, task)))
                if task.masks and (table := self._truth(dataset)[1]):
                    for prefix in (f"{number}/" for number in wanted):
                        image, xywh = arrays[f"{prefix}image"], arrays[f"{prefix}xywh"]
                        arrays[f"{prefix}xywh"] = table.placed(image, xywh, unpacked_masks([arrays], prefix))
                    truths[dataset] = table.truth()
                shards = [arrays]
                if dataset in self._top_ups:
                    stage = prediction_stage(self.run, self._model, self._top_ups[dataset], task)
                    shards += (_behind(split, shard) for shard in read_shards(stage))
                detectors[dataset] = Mean.of(shards, components, self._floor)
        return replace(self.union, truths=truths, detectors=detectors)

    def _detections(self, dataset: str) -> Iterator[tuple[Detections, pa.Array | None]]:
        stage = self._stages[dataset]
        yield read_detections(stage), read_masks(stage).encoded if dataset in self._with_masks else None
        if dataset in self._top_ups:
            more = read_detections(self._top_up_stages[dataset])
            yield Detections(**_behind(self.run.splits("val")[dataset], vars(more))), None


def _top_ups(run: Run) -> dict[str, Annotations]:
    """Of the data sets that need and have some."""
    wanted, train = run.config.unify.top_up, run.splits("train")
    splits = {name: val for name, val in run.splits("val").items() if wanted and name in train}
    found = {name: top_up_images(val, train[name], wanted) for name, val in splits.items()}
    return {name: more for name, more in found.items() if len(more.images)}


def _behind(val: Annotations, arrays: Arrays) -> Arrays:
    """Number a top-up's images as `topped_up` does."""
    return {name: own + len(val.images) if name.endswith("image") else own for name, own in arrays.items()}


@dataclass(frozen=True)
class Head:
    """One data set's detector: its own classes, and the position of each of their labels among a source's."""

    classes: Classes
    positions: Sequence[int]


class FileSource(Source):
    def __init__(self, run: Run, labels: Sequence[Label], heads: Mapping[str, Head]) -> None:
        if run.config.unify.rule == "mean":
            raise InputError("unify.rule: `mean` needs logits, which result files lack. Use `union`.")
        if run.config.unify.top_up:
            raise InputError("unify.top_up: result files cover the validation images only. Take the setting out.")
        self._heads = heads
        self._files = {dataset: _result_files(run.config, dataset, list(heads)) for dataset in run.splits("val")}
        files = [file for own in self._files.values() for file in own]
        content = {
            "files": list(map_in_threads(lambda _, file: checksum(file.read()), None, files)),
            "ids": [
                [[label.id for label in own.classes.listed], own.classes.targets, list(own.positions)]
                for own in heads.values()
            ],
        }
        super().__init__(run, labels, run.splits("val"), content, "union")

    def _detections(self, dataset: str) -> Iterator[tuple[Detections, pa.Array | None]]:
        log.info("Reading the result files on %s.", dataset)
        for file, head in zip(self._files[dataset], self._heads.values(), strict=True):
            part, masks = _read_file(file, self._splits[dataset], head.classes, masks=dataset in self._with_masks)
            yield replace(part, label=np.array(head.positions, np.int32)[part.label]), masks


def _read_file(
    file: Location, split: Annotations, classes: Classes, *, masks: bool
) -> tuple[Detections, pa.Array | None]:
    if not masks:
        return read_results(file, split, classes), None
    from unidist.data.masks import boxes_around

    found, results = read_mask_results(file, split, classes)
    if np.isnan(found.xywh).any():  # NMS needs them.
        found = replace(found, xywh=boxes_around(results.encoded, split.images.size[found.image]))
    return found, results.encoded


def matched_on_masks(run: Run) -> set[str]:
    """The data sets on which merges are measured by mask AP."""
    names = {name for name, split in run.splits("val").items() if run.config.unify.masks and split.has_masks}
    if run.config.unify.masks and not names:
        raise InputError("unify.masks: no validation split has a mask for every object. Take the setting out.")
    return names


def require_masks(run: Run) -> None:
    if matched_on_masks(run) and not run.config.train.masks:
        raise InputError(_NO_MASKS)


def check_result_files(config: Config, datasets: Sequence[Dataset]) -> list[Problem]:
    """Each file's first fault. A config for `expand` may also name detectors of data sets that it lacks."""
    by_name, found = {own.name: own for own in datasets}, []
    for name, settings in config.datasets.items():
        for head, file in (settings.predictions or {}).items():
            problems = Problems(file)
            try:
                if head in by_name:
                    split = by_name[name].splits["val"]
                    _read_file(file, split, by_name[head].classes, masks=config.unify.masks and split.has_masks)
            except InputError as error:
                problems.unreadable(file, error)
            found += problems.summary(1)
    return found


def _result_files(config: Config, dataset: str, heads: list[str]) -> list[Location]:
    given = config.datasets[dataset].predictions or {}
    if given.keys() != set(heads):
        raise InputError(
            f"datasets.{dataset}.predictions: needs one result file from each of {', '.join(heads)}, "
            f"and has {', '.join(given) or 'none'}."
        )
    return [given[head] for head in heads]
