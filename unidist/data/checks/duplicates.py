"""The same image in two splits, or in two data sets."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from unidist.data.checks.problems import Problems
from unidist.data.images.likeness import Compare, CopyFinder, ImagePair
from unidist.data.settings import Duplicates
from unidist.data.table import Annotations, Indices, count_earlier

_MOST_GUARDED_FIRST = ("test", "val", "train")


class SplitKey(NamedTuple):
    dataset: str
    split: str


def settle_duplicates(
    splits: Mapping[SplitKey, Annotations],
    action: Duplicates | None,
    compare: Compare,
    problems: Mapping[str, Mapping[str, Problems]],
) -> dict[SplitKey, Annotations]:
    """Report duplicates, and for `drop` remove from training what is also scored. The result has no thumbnails."""
    keys = [key for key, split in splits.items() if action and split.images.thumbnail.size]
    keys.sort(key=lambda key: _MOST_GUARDED_FIRST.index(key.split))
    finders = {key: CopyFinder(splits[key].images.thumbnail) for key in keys} if len(keys) > 1 else {}
    leaks = {key: np.zeros(len(split.images), bool) for key, split in splits.items()}

    def copies_among(ours: SplitKey, theirs: SplitKey) -> Indices:
        """Return, for each image of the second split, the row of a copy in the first, or -1."""
        rows, candidates, turns = finders[ours].candidates_for(finders[theirs])
        found = np.full(len(splits[theirs].images), -1)
        for rank in np.unique(ranks := count_earlier(rows[:, None])):
            (tried,) = np.nonzero((ranks == rank) & (found[rows] < 0))
            pairs = [_pair(splits[theirs], rows[at], splits[ours], candidates[at], turns[at]) for at in tried]
            tried = tried[compare(pairs)]
            found[rows[tried]] = candidates[tried]
        return found

    for guarded, other in combinations(keys, 2):
        copies = copies_among(other, guarded)
        is_leak = guarded.split != "train" and other.split == "train"
        if is_leak and action == "drop":
            leaks[other] |= copies_among(guarded, other) >= 0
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


def _pair(first: Annotations, row: int, second: Annotations, other_row: int, turn: int) -> ImagePair:
    sides = ((first, int(row)), (second, int(other_row)))
    content = tuple((int(split.images.bytes[at]), split.images.checksum[at].as_py()) for split, at in sides)
    return ImagePair(first.image_file(row)[0], second.image_file(other_row)[0], int(turn), content)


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
