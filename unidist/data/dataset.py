"""Data sets: their splits, read, checked and brought onto one list of labels each."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from unidist.console import log
from unidist.data.checks.boxes import check_boxes
from unidist.data.checks.duplicates import SplitKey, settle_duplicates
from unidist.data.checks.images import check_images, with_listed_files
from unidist.data.checks.problems import SHOWN_PER_KIND, Problem, Problems
from unidist.data.classes import Classes, settle_classes
from unidist.data.formats import read_annotations
from unidist.data.formats.common import Reading, SplitSource
from unidist.data.formats.joining import join_parts
from unidist.data.images.inspection import Inspect, inspect_here
from unidist.data.images.likeness import Compare, compare_here
from unidist.data.labels import Label
from unidist.data.settings import DataConfig, Duplicates, SplitConfig
from unidist.data.table import Annotations
from unidist.errors import InputError, OutputError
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
    # Which images to open. `needed` means those of splits with boxes in fractions, or with `skip_missing`.
    # Only `all` looks for duplicates.
    images: Literal["all", "needed", "none"] = "all"
    inspect: Inspect = inspect_here
    compare: Compare = compare_here
    duplicates: Duplicates = "warn"
    keep_empty: bool = False  # boxes without area and repeated ones, which the benchmarks' own tools count as objects
    most_per_kind: int = SHOWN_PER_KIND


def read_datasets(configs: Mapping[str, DataConfig], options: ReadOptions) -> tuple[list[Dataset], list[Problem]]:
    """Read all that can be read. If a problem is an error, the data sets are incomplete."""
    problems = {
        name: {key: Problems(_first_file(split, config)) for key, split in config.splits.items()}
        for name, config in configs.items()
    }
    datasets = [_read_dataset(name, config, options, problems[name]) for name, config in configs.items()]
    splits = {SplitKey(dataset.name, key): split for dataset in datasets for key, split in dataset.splits.items()}
    splits = settle_duplicates(
        splits, options.duplicates if options.images == "all" else None, options.compare, problems
    )
    datasets = [
        replace(dataset, splits={key: splits[SplitKey(dataset.name, key)] for key in dataset.splits})
        for dataset in datasets
    ]
    found = []
    for by_split in problems.values():
        for split_problems in by_split.values():
            found += split_problems.summary(options.most_per_kind)
    return datasets, list(dict.fromkeys(found))  # Splits that share a file share its problems.


def _first_file(split: SplitConfig, config: DataConfig) -> Location:
    """Return the source that stands for a split in messages. A holdout's is that of `train`."""
    file = (split.sources or config.splits["train"].sources)[0].annotations
    assert file is not None
    return file


def _read_dataset(name: str, config: DataConfig, options: ReadOptions, problems: Mapping[str, Problems]) -> Dataset:
    splits = {}
    hierarchy = config.hierarchy
    for split, settings in config.splits.items():
        parts = []
        try:
            for part in settings.sources:
                request = SplitSource(name, _first_file(part, config), part, config)
                reading = read_annotations(request, problems[split])
                protocol = config.protocol or reading.annotations.protocol
                annotations = replace(reading.annotations, title=f"{name} {split}", protocol=protocol)
                annotations = replace(annotations, is_protocol_named=config.protocol is not None)
                parts.append(_checked(replace(reading, annotations=annotations), request, options, problems[split]))
                hierarchy = hierarchy or reading.hierarchy
            if parts:
                splits[split] = join_parts(list(map(with_listed_files, parts))) if settings.parts else parts[0]
        except OutputError:
            raise
        except InputError as error:
            problems[split].unreadable(request.source, error)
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


def _checked(reading: Reading, request: SplitSource, options: ReadOptions, problems: Problems) -> Annotations:
    """Check a split's images, as far as `options` ask for it, and its boxes."""
    annotations, config = reading.annotations, request.config
    needs_images = not annotations.in_pixels or config.skip_missing
    opens_images = options.images == "all" or (options.images == "needed" and needs_images)
    missing = np.zeros(0, int)
    if not opens_images:
        if config.holdouts and request.is_training:  # The draw goes by the names, so they must be the same either way.
            annotations = with_listed_files(annotations)
    elif len(annotations.images) and annotations.image_folder:
        annotations, missing = check_images(annotations, options.inspect, problems, skip_missing=config.skip_missing)
    elif len(annotations.images):
        message = "Found no images for %s, so its annotations are checked alone. `images` names their folder."
        log.info(message, annotations.title)
    annotations = check_boxes(replace(reading, annotations=annotations), options.keep_empty, problems)
    if config.skip_missing and len(missing):
        annotations = annotations.of_images(np.setdiff1d(np.arange(len(annotations.images)), missing))
    if not len(annotations.images):
        problems.error("empty-split", annotations.source, None, "this split has no images. Check the path.")
    return annotations


def _hold_out(
    name: str, train: Annotations, config: DataConfig, problems: Mapping[str, Problems]
) -> dict[str, Annotations]:
    """Return the training split and the holdouts that are taken from it; nothing if there are no holdouts.

    Images are drawn by a hash of their names, so that few change sides when the data set grows.
    """
    shares = config.holdouts
    if not shares:
        return {}
    hashes = []
    for file, image_id in zip(train.images.file.to_pylist(), train.images.id.to_pylist(), strict=True):
        # Roboflow names the augmented copies of an image alike up to `.rf.`, and they must stay together.
        group = file.partition(".rf.")[0] or str(image_id)
        hashes.append(hashlib.sha256(group.encode()).digest()[:8])
    groups, rank = np.unique(np.frombuffer(b"".join(hashes), ">u8"), return_inverse=True)
    counts = {split: max(round(share * len(groups)), 1) for split, share in shares.items()}
    chosen = {"val": rank < counts.get("val", 0), "test": rank >= len(groups) - counts.get("test", 0)}
    chosen["train"] = ~chosen["val"] & ~chosen["test"]
    if not chosen["train"].any():
        problems["train"].error(
            "empty-split", train.source, None, "the holdout leaves no images. Add some, or lower it."
        )
    return {
        split: replace(train.of_images(np.flatnonzero(chosen[split])), title=f"{name} {split}")
        for split in ("train", *shares)
    }
