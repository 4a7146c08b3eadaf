"""The images of all data sets as one table, in an order that does not depend on the config's."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unidist.data.table import Annotations, Floats, Indices, run_starts
from unidist.storage import Location

SPLITS = ("train", "val", "test")  # Where a group is in two, the later one keeps it.
LEFT_OUT, TRAIN, VAL, TEST = range(-1, 3)


class SplitKey(NamedTuple):
    dataset: str
    split: str


class Pool:
    """A row for each image of each split that the config gives."""

    def __init__(self, splits: Mapping[SplitKey, Annotations]) -> None:
        self.splits = {key: splits[key] for key in sorted(splits, key=lambda key: (key[0], SPLITS.index(key[1])))}
        self._keys = list(self.splits)
        counts = [len(split.images) for split in self.splits.values()]
        self._starts = np.cumsum([0, *counts])
        self.given: Indices = np.repeat([SPLITS.index(key.split) for key in self.splits], counts)  # each one's side
        self._box_orders: dict[SplitKey, tuple[Indices, Indices]] = {}

    def __len__(self) -> int:
        return len(self.given)

    @cached_property
    def files(self) -> list[str]:
        return [file or "" for split in self.splits.values() for file in split.images.file.to_pylist()]

    @cached_property
    def original(self) -> Indices:
        """The first row that has the same bytes. Images that were not opened have no copies."""
        content = self.column("content")
        _, first, inverse = np.unique(content, return_index=True, return_inverse=True)
        return np.where(content > 0, first[inverse], np.arange(len(self)))

    def column(self, name: str) -> NDArray[Any]:
        return np.concatenate([getattr(split.images, name) for split in self.splits.values()])

    def copies(self, rows: Indices) -> Indices:
        """Return a number for each row that it shares with those of the same bytes, or else of the same path."""
        content = self.column("content")
        return numbered([content[row] or self.file(row) for row in rows.tolist()])

    def keys(self, dataset: str) -> list[SplitKey]:
        return [key for key in self._keys if key.dataset == dataset]

    def rows(self, *keys: SplitKey) -> Indices:
        numbers = map(self._keys.index, keys)
        return np.concatenate([np.arange(self._starts[number], self._starts[number + 1]) for number in numbers])

    def origin(self, row: int) -> tuple[SplitKey, int]:
        """Return an image's split, and its row there."""
        number = int(np.searchsorted(self._starts, row, side="right")) - 1
        return self._keys[number], int(row - self._starts[number])

    def file(self, row: int) -> Location:
        split = self.splits[self.origin(row)[0]]
        return (split.image_folder or split.source) / self.files[row]

    def objects(self, row: int) -> Floats:
        """Return the corners of an image's boxes, (n, 4), in fractions of the upright image. Crowds are left out."""
        key, image = self.origin(row)
        split = self.splits[key]
        if key not in self._box_orders:
            order: Indices = np.argsort(split.boxes.image, kind="stable")
            self._box_orders[key] = order, run_starts(split.boxes.image[order], len(split.images))
        order, starts = self._box_orders[key]
        rows = order[starts[image] : starts[image + 1]]
        xywh = split.boxes.xywh[rows[~split.boxes.crowd[rows] & ~split.images.is_unturned[image]]]
        size = np.tile(split.images.size[image], 2) if split.in_pixels else 1
        return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]) / size


def numbered(keys: Sequence[object]) -> Indices:
    """Give equal keys equal numbers, counting from 0."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)
