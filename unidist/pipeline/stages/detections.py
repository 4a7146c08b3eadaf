"""The detections that merge costs are measured on: those of a model of ours, or users' result files."""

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
from unidist.data.results.columns import NOTHING_SAID, content_digest
from unidist.data.results.files import convention_of, read_mask_results, read_results
from unidist.data.settings import ResultConvention
from unidist.data.table import Annotations, Arrays, Detections, joined_arrays
from unidist.data.top_up import CostSplit
from unidist.errors import InputError
from unidist.labelspace import Group
from unidist.labelspace.settings import UnifyConfig
from unidist.labelspace.space import LabelSpace
from unidist.models.tasks import GatherLogits, unpacked_masks
from unidist.parallel import map_in_threads
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.models import ModelStage
from unidist.pipeline.stages.predictions import predict_all_classes, predict_split, read_detections, read_masks
from unidist.pipeline.workspace import Workspace
from unidist.storage import Location

if TYPE_CHECKING:
    from unidist.labelspace.costs.scorer import MergeScorer
    from unidist.scoring.mask_table import MaskTable
    from unidist.scoring.truth import Truth


class DetectionSource(ABC):
    """Each label's detections on each data set's `CostSplit`. They are loaded only if a stage has work to do."""

    def __init__(
        self, labels: Sequence[Label], splits: Mapping[str, CostSplit], masks: bool, content: object, rule: object
    ) -> None:
        """`content` stands for the detections in fingerprints, and `rule` for how they are merged."""
        self.labels = labels
        self._splits = splits
        self._on_masks = {name for name, split in splits.items() if masks and split.truth.has_masks}
        self.inputs: dict[str, object] = {  # stands for `union_scorer`
            "labels": [(label.dataset, label.id) for label in labels],
            "truth": {name: split.truth.boxes_digest() for name, split in splits.items()},
            "detections": content,
            "partial": {name: split.truth.partial for name, split in splits.items() if split.truth.partial} or None,
            "masks": {name: splits[name].truth.masks_digest() for name in sorted(self._on_masks)} or None,
        }
        self.inputs_with_rule = self.inputs | {"rule": rule}  # stands for `scorer_for`

    @cached_property
    def union_scorer(self) -> "MergeScorer":
        """Scores a merge by pooling its members' detections."""
        from unidist.labelspace.costs.merged import UnionDetector
        from unidist.labelspace.costs.scorer import MergeScorer

        def load(_: None, dataset: str) -> tuple["Truth", UnionDetector]:
            truth, table = self._index_truth(dataset)
            parts = (
                part if table is None else replace(part, xywh=table.placed(part.image, part.xywh, masks))
                for part, masks in self._detections(dataset)
            )
            pooled = UnionDetector.of(parts, len(self.labels))
            return truth if table is None else table.truth(), pooled

        names = list(self._splits)
        truths, unions = zip(*map_in_threads(load, None, names), strict=True)
        return MergeScorer(self.labels, dict(zip(names, truths, strict=True)), dict(zip(names, unions, strict=True)))

    def scorer_for(self, components: Sequence[Group]) -> "MergeScorer":
        """Return the scorer of merges within each of `components`, by the config's rule."""
        return self.union_scorer

    def _index_truth(self, dataset: str) -> "tuple[Truth, MaskTable | None]":
        from unidist.scoring.truth import index_truth

        annotations = self._splits[dataset].truth
        truth = index_truth(annotations)
        if dataset not in self._on_masks:
            return truth, None
        from unidist.scoring.mask_table import MaskTable

        return truth, MaskTable(annotations, truth)

    @abstractmethod
    def _detections(self, dataset: str) -> Iterator[tuple[Detections, pa.Array | None]]:
        """Yield the detections on a data set in parts, each with its masks if those are what is matched."""


class ModelDetections(DetectionSource):
    """The detections of a model in which each label is a class."""

    def __init__(
        self,
        workspace: Workspace,
        data: CheckedData,
        model: ModelStage,
        splits: Mapping[str, CostSplit],
        config: UnifyConfig,
    ) -> None:
        self._workspace = workspace
        self._data = data
        self._model = model
        self._config = config
        self._stages = {
            name: [predict_all_classes(workspace, data, model, part, config) for part in split.parts]
            for name, split in splits.items()
        }
        digests = {name: val.digest for name, (val, *_) in self._stages.items()}
        digests |= {f"{name}/train": stage.digest for name, (_, *top_up) in self._stages.items() for stage in top_up}
        rule = "union" if config.rule == "union" else ["mean", model.stage.digest, config.score_floor]
        super().__init__(model.space.labels, splits, config.masks, digests, rule)

    def scorer_for(self, components: Sequence[Group]) -> "MergeScorer":
        """For the `mean` rule, the model runs a second time, now that it is known whose logits are needed."""
        from unidist.labelspace.costs.merged import MeanDetector

        if self._config.rule == "union":
            return self.union_scorer
        truths, detectors = dict(self.union_scorer.truths), {}
        for name in self._splits:
            judged_here: dict[int, Sequence[int]] = {
                number: members
                for number, members in enumerate(components)
                if any(self.labels[member].dataset == name for member in members)
            }
            if not judged_here:
                continue
            arrays = self._gather_logits(name, judged_here)
            if name in self._on_masks and (table := self._index_truth(name)[1]):
                for number in judged_here:
                    image, xywh = arrays[f"{number}/image"], arrays[f"{number}/xywh"]
                    arrays[f"{number}/xywh"] = table.placed(image, xywh, unpacked_masks([arrays], f"{number}/"))
                truths[name] = table.truth()
            detectors[name] = MeanDetector.of([arrays], components, self._config.score_floor)
        return replace(self.union_scorer, truths=truths, detectors=detectors)

    def _gather_logits(self, dataset: str, components: dict[int, Sequence[int]]) -> Arrays:
        task = GatherLogits(components, self._config.score_floor, dataset in self._on_masks)
        split, shards = self._splits[dataset], []
        for part, first_image in zip(split.parts, split.first_images, strict=True):
            for shard in predict_split(self._workspace, self._data, self._model, part, task).read_shards():
                shards.append(
                    shard | {f"{number}/image": shard[f"{number}/image"] + first_image for number in components}
                )
        return joined_arrays(shards)

    def _detections(self, dataset: str) -> Iterator[tuple[Detections, pa.Array | None]]:
        for stage, first_image in zip(self._stages[dataset], self._splits[dataset].first_images, strict=True):
            detections = read_detections(stage)
            masks = read_masks(stage).encoded if dataset in self._on_masks else None
            yield replace(detections, image=detections.image + first_image), masks


@dataclass(frozen=True)
class _Head:
    """One data set's detector: its classes, and the position of each of its labels among the source's."""

    classes: Classes
    positions: list[int]
    convention: ResultConvention = NOTHING_SAID


class FileDetections(DetectionSource):
    """The detections in `predictions`. A fixed class's are those of all its members."""

    def __init__(self, config: Config, data: CheckedData, labels: Sequence[Label], fixed: LabelSpace | None) -> None:
        self._heads = {}
        if fixed is not None:
            for name in fixed.datasets:
                self._heads[name] = _Head(Classes.of(fixed.labels_of(name)), fixed.class_ids(fixed.labels_of(name)))
        position = {label: index for index, label in enumerate(labels)}
        for dataset in data.datasets:
            positions = [position[label] for label in dataset.labels]
            self._heads[dataset.name] = _Head(dataset.classes, positions, _convention(config, dataset))

        splits = {name: CostSplit((val,)) for name, val in data.splits("val").items()}
        self._files = {name: _result_files(config, name, list(self._heads)) for name in splits}
        files = [file for of_dataset in self._files.values() for file in of_dataset]
        content = {
            "files": list(map_in_threads(lambda _, file: content_digest(file), None, files)),
            "ids": [
                [[label.id for label in head.classes.listed], head.classes.targets, head.positions]
                for head in self._heads.values()
            ],
            "conventions": [
                [head.convention.ids or "own", head.convention.boxes or "xywh"] for head in self._heads.values()
            ],
        }
        super().__init__(labels, splits, config.unify.masks, content, "union")

    def _detections(self, dataset: str) -> Iterator[tuple[Detections, pa.Array | None]]:
        log.info("Reading the result files on %s.", dataset)
        truth = self._splits[dataset].truth
        for file, head in zip(self._files[dataset], self._heads.values(), strict=True):
            detections, masks = _read_file(file, truth, head, masks=dataset in self._on_masks)
            yield replace(detections, label=np.array(head.positions, np.int32)[detections.label]), masks


def check_result_files(config: Config, datasets: Sequence[Dataset]) -> list[Problem]:
    """Return each result file's first fault."""
    by_name = {dataset.name: dataset for dataset in datasets}
    heads = {dataset.name: _Head(dataset.classes, [], _convention(config, dataset)) for dataset in datasets}
    found = []
    for name, settings in config.datasets.items():
        for head, file in (settings.predictions or {}).items():
            if head not in heads:  # A config for `expand` names the detectors of the earlier run too.
                continue
            val, problems = by_name[name].splits["val"], Problems(file)
            try:
                _read_file(file, val, heads[head], masks=config.unify.masks and val.has_masks)
            except InputError as error:
                problems.unreadable(file, error)
            found += problems.summary(1)
    return found


def _convention(config: Config, dataset: Dataset) -> ResultConvention:
    """A detector writes all its files alike, and only those on its own data set can show how."""
    settings = config.datasets.get(dataset.name)
    if settings is None or dataset.name not in (settings.predictions or {}):
        return settings.results if settings else NOTHING_SAID
    file = (settings.predictions or {})[dataset.name]
    return convention_of(file, dataset.splits["val"], dataset.classes, settings.results)


def _read_file(file: Location, truth: Annotations, head: _Head, *, masks: bool) -> tuple[Detections, pa.Array | None]:
    if not masks:
        return read_results(file, truth, head.classes, head.convention), None
    from unidist.data.masks import boxes_around

    detections, results = read_mask_results(file, truth, head.classes, head.convention)
    if np.isnan(detections.xywh).any():  # NMS needs boxes.
        detections = replace(detections, xywh=boxes_around(results.encoded, truth.images.size[detections.image]))
    return detections, results.encoded


def _result_files(config: Config, dataset: str, heads: list[str]) -> list[Location]:
    given = config.datasets[dataset].predictions or {}
    if given.keys() != set(heads):
        raise InputError(
            f"datasets.{dataset}.predictions: needs one result file from each of {', '.join(heads)}, "
            f"and has {', '.join(given) or 'none'}."
        )
    return [given[head] for head in heads]
