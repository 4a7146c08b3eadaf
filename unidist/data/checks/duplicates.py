"""The same image in two splits, or in two data sets."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from unidist.data.checks.problems import Problems
from unidist.data.images.likeness import CopyFinder
from unidist.data.settings import Duplicates
from unidist.data.table import Annotations, Indices

_MOST_GUARDED_FIRST = ("test", "val", "train")


class SplitKey(NamedTuple):
    dataset: str
    split: str


def settle_duplicates(
    splits: Mapping[SplitKey, Annotations], action: Duplicates | None, problems: Mapping[str, Mapping[str, Problems]]
) -> dict[SplitKey, Annotations]:
    """Report duplicates, and for `drop` remove from training what is also scored. The result has no thumbnails."""
    keys = [key for key, split in splits.items() if action and split.images.thumbnail.size]
    keys.sort(key=lambda key: _MOST_GUARDED_FIRST.index(key.split))
    finders = {key: CopyFinder(splits[key].images.thumbnail) for key in keys} if len(keys) > 1 else {}
    leaks = {key: np.zeros(len(split.images), bool) for key, split in splits.items()}
    for guarded, other in combinations(keys, 2):
        copies = finders[other].copies_of(finders[guarded])
        is_leak = guarded.split != "train" and other.split == "train"
        if is_leak and action == "drop":
            leaks[other] |= finders[guarded].copies_of(finders[other]) >= 0
            leaks[other][copies[copies >= 0]] = True
        else:
            advice = " `duplicates: drop` keeps it out of training." if is_leak else ""
            _report(splits[guarded], splits[other], copies, advice, problems[guarded.dataset][guarded.split])

    settled = {}
    for key, split in splits.items():
        split = replace(split, images=replace(split.images, thumbnail=split.images.thumbnail[:, :0].copy()))
        if leaks[key].any():
            _report_dropped(split, np.flatnonzero(leaks[key]), problems[key.dataset][key.split])
            split = split.of_images(np.flatnonzero(~leaks[key]))
        settled[key] = split
    return settled


def _report(guarded: Annotations, other: Annotations, copies: Indices, advice: str, problems: Problems) -> None:
    problems.each(
        "warning",
        "duplicate-image",
        np.flatnonzero(copies >= 0),
        lambda row: (
            guarded.image_file(row)[0],
            None,
            f"this image of {guarded.title} is also in {other.title}, as {other.images.file[copies[row]]}.{advice}",
        ),
    )


def _report_dropped(train: Annotations, rows: Indices, problems: Problems) -> None:
    message = "is also in a split that is scored, and is dropped from training."
    problems.each("warning", "duplicate-image", rows, lambda row: (train.image_file(row)[0], None, message))
    if len(rows) == len(train.images):
        problems.error(
            "empty-split", train.source, None, "all these images are also scored, so none is left to train on."
        )
