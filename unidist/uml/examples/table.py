"""Examples as columns, and how they are split."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from unidist.data.table import Columns, Flags, Indices

Texts = NDArray[np.str_]
Features = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Examples(Columns):
    features: Features  # (n, d)
    classes: Texts
    domains: Texts
    names: Texts  # where each came from

    def where(self, chosen: Flags) -> Self:
        return self.take(np.flatnonzero(chosen))

    def of_domain(self, domain: str) -> Self:
        return self.where(self.domains == domain)

    def in_classes_of(self, other: Self) -> Self:
        return self.where(np.isin(self.classes, other.classes))

    @property
    def domain_names(self) -> list[str]:
        """The distinct domains, sorted."""
        return sorted(set(self.domains.tolist()))


class Parts(NamedTuple):
    """Rows of examples."""

    train: Indices
    val: Indices
    test: Indices


def split(examples: Examples, seed: int, per_class: int, held_out: int) -> Parts:
    """Split each class of each domain by itself. A larger `per_class` only adds training examples."""
    parts = []
    for rows in _shuffled_cells(examples, seed):
        count = min(held_out, len(rows) // 4)
        val, test, train = np.split(rows, [count, 2 * count])
        parts.append((train[:per_class], val, test))
    return Parts(*map(np.concatenate, zip(*parts, strict=True)))


def draw(examples: Examples, seed: int, per_class: int) -> Examples:
    """Draw up to `per_class` examples of each class in each domain."""
    return examples.take(np.concatenate([rows[:per_class] for rows in _shuffled_cells(examples, seed)]))


def _shuffled_cells(examples: Examples, seed: int) -> Iterator[Indices]:
    """Yield the rows of each class in each domain, in a random order that no other example affects."""
    for domain in examples.domain_names:
        rows = np.flatnonzero(examples.domains == domain)
        classes = examples.classes[rows]
        for name in np.unique(classes):
            random = np.random.default_rng([seed, zlib.crc32(f"{domain}/{name}".encode(errors="replace"))])
            yield random.permutation(rows[classes == name])


def first_occurrences(features: Features) -> Flags:
    """Flag the rows that repeat no earlier one."""
    first_rows: dict[bytes, int] = {}
    for index, row in enumerate(features):
        first_rows.setdefault(row.tobytes(), index)
    return np.isin(np.arange(len(features)), list(first_rows.values()))
