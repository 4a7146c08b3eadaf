"""The same image in two splits, or in two data sets."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from unidist.data.checks.problems import Problems
from unidist.data.images.likeness import CopyFinder
from unidist.data.settings import Duplicates
from unidist.data.table import Annotations, Indices

Key = tuple[str, str]  # data set and split

_MOST_GUARDED_FIRST = ("test", "val", "train")


def settle_duplicates(
    splits: Mapping[Key, Annotations], action: Duplicates | None, problems: Mapping[str, Mapping[str, Problems]]
) -> dict[Key, Annotations]:
    """Report them, and perhaps drop from training what is also scored. The result has no thumbnails."""
    keys = [key for key, own in splits.items() if action and own.images.thumbnail.size]
    keys.sort(key=lambda key: _MOST_GUARDED_FIRST.index(key[1]))
    finders = {key: CopyFinder(splits[key].images.thumbnail) for key in keys} if len(keys) > 1 else {}
    leaks = {key: np.zeros(len(own.images), bool) for key, own in splits.items()}
    for guarded, other in combinations(keys, 2):
        copies = finders[other].copies_of(finders[guarded])
        is_leak = guarded[1] != "train" and other[1] == "train"
        if is_leak and action == "drop":
            leaks[other] |= finders[guarded].copies_of(finders[other]) >= 0
            leaks[other][copies[copies >= 0]] = True
        else:
            advice = " `duplicates: drop` keeps it out of training." if is_leak else ""
            _report(splits[guarded], splits[other], copies, advice, problems[guarded[0]][guarded[1]])

    settled = {}
    for (dataset, split), own in splits.items():
        own = replace(own, images=replace(own.images, thumbnail=own.images.thumbnail[:, :0].copy()))
        if (dropped := leaks[dataset, split]).any():
            _report_dropped(own, np.flatnonzero(dropped), problems[dataset][split])
            own = own.of_images(np.flatnonzero(~dropped))
        settled[dataset, split] = own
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
