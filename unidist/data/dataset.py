"""Data sets: their splits, read, checked and brought onto one list of labels each."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from unidist.console import log
from unidist.data.checks.duplicates import settle_duplicates
from unidist.data.checks.problems import SHOWN_PER_KIND, Problem, Problems
from unidist.data.checks.splits import check_boxes, check_images
from unidist.data.classes import Classes, settle_classes
from unidist.data.formats import read_annotations
from unidist.data.formats.common import Reading, SplitSource
from unidist.data.images.inspection import Inspect, inspect_here
from unidist.data.labels import Label
from unidist.data.settings import DataConfig, Duplicates
from unidist.data.table import Annotations
from unidist.errors import InputError
from unidist.storage import Location


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: Classes
    splits: dict[str, Annotations]  # all on `labels`

    @property
    def labels(self) -> tuple[Label, ...]:
        return self.classes.labels


@dataclass(frozen=True)
class ReadOptions:
    # `needed` opens them only where boxes are fractions of their size. Only `all` looks for duplicates.
    images: Literal["all", "needed", "none"] = "all"
    inspect: Inspect = inspect_here
    duplicates: Duplicates = "warn"
    keep_empty: bool = False  # boxes without area, which the benchmarks' own tools count as objects
    most_per_kind: int = SHOWN_PER_KIND
    by_content: bool = False  # tell images apart by their checksums, and not only by name and size


def read_datasets(configs: Mapping[str, DataConfig], options: ReadOptions) -> tuple[list[Dataset], list[Problem]]:
    """Read all that can be read. If a problem is an error, the data sets are incomplete."""
    problems = {
        name: {split: Problems(own.annotations or _training_file(config)) for split, own in config.splits.items()}
        for name, config in configs.items()
    }
    datasets = [_read_dataset(name, config, options, problems[name]) for name, config in configs.items()]
    splits = {(own.name, split): annotations for own in datasets for split, annotations in own.splits.items()}
    splits = settle_duplicates(splits, options.duplicates if options.images == "all" else None, problems)
    datasets = [replace(own, splits={split: splits[own.name, split] for split in own.splits}) for own in datasets]
    found = (
        problem
        for own in problems.values()
        for split in own.values()
        for problem in split.summary(options.most_per_kind)
    )
    return datasets, list(dict.fromkeys(found))


def _training_file(config: DataConfig) -> Location:
    assert config.train is not None and config.train.annotations is not None  # noqa: PT018
    return config.train.annotations


def _read_dataset(name: str, config: DataConfig, options: ReadOptions, problems: Mapping[str, Problems]) -> Dataset:
    splits, hierarchy = {}, config.hierarchy
    for split, own in config.splits.items():
        if own.annotations is None:
            continue
        try:
            reading = read_annotations(SplitSource(name, own.annotations, own, config), problems[split])
            annotations = replace(reading.annotations, title=f"{name} {split}")
            reading = replace(
                reading, annotations=replace(annotations, protocol=config.protocol or annotations.protocol)
            )
            splits[split] = _checked(reading, config, options, problems[split])
            hierarchy = hierarchy or reading.hierarchy
        except InputError as error:
            problems[split].unreadable(own.annotations, error)
    if not splits:
        return Dataset(name, Classes(), {})
    try:
        classes, splits = settle_classes(name, config, hierarchy, splits, problems)
    except InputError as error:
        first = next(iter(splits))
        problems[first].error("bad-classes", splits[first].source, None, str(error))
        return Dataset(name, Classes(), {})
    if "train" in splits:
        splits |= _hold_out(name, splits["train"], config, problems)
    return Dataset(name, classes, {split: splits[split] for split in config.splits if split in splits})


def _checked(reading: Reading, config: DataConfig, options: ReadOptions, problems: Problems) -> Annotations:
    annotations, missing = reading.annotations, np.zeros(0, int)
    is_needed = not annotations.in_pixels or config.skip_missing
    if len(annotations.images) and (options.images == "all" or (options.images == "needed" and is_needed)):
        if annotations.image_folder:
            annotations, missing = check_images(annotations, options.inspect, config.skip_missing, problems)
        else:
            log.info(
                "Found no images for %s, so its annotations are checked alone. `images` names their folder.",
                annotations.title,
            )
    annotations = check_boxes(replace(reading, annotations=annotations), options.keep_empty, problems)
    if config.skip_missing and len(missing):
        annotations = annotations.of_images(np.setdiff1d(np.arange(len(annotations.images)), missing))
    if not len(annotations.images):
        problems.error("empty-split", annotations.source, None, "this split has no images. Check the path.")
    return annotations


def _hold_out(
    name: str, train: Annotations, config: DataConfig, problems: Mapping[str, Problems]
) -> dict[str, Annotations]:
    """Images are drawn by a hash of their names, so that few change sides when the data set grows."""
    shares = {split: own.holdout for split, own in config.splits.items() if own.holdout}
    if not shares:
        return {}
    # Roboflow names the augmented copies of an image alike up to `.rf.`, and they must stay together.
    names = zip(train.images.file.to_pylist(), train.images.id.to_pylist(), strict=True)
    hashes = [hashlib.sha256((file.partition(".rf.")[0] or str(own)).encode()).digest()[:8] for file, own in names]
    groups, place = np.unique(np.frombuffer(b"".join(hashes), ">u8"), return_inverse=True)
    counts = {split: max(round(share * len(groups)), 1) for split, share in shares.items()}
    chosen = {"val": place < counts.get("val", 0), "test": place >= len(groups) - counts.get("test", 0)}
    chosen["train"] = ~chosen["val"] & ~chosen["test"]
    if not chosen["train"].any():
        problems["train"].error(
            "empty-split", train.source, None, "the holdout leaves no images. Add some, or lower it."
        )
    return {
        split: replace(train.of_images(np.flatnonzero(chosen[split])), title=f"{name} {split}")
        for split in ("train", *shares)
    }
