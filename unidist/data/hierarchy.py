"""Class hierarchies in Open Images' format."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from unidist.data.labels import Label
from unidist.data.table import Indices
from unidist.errors import InputError
from unidist.parsing.json_files import read_json
from unidist.storage import Location


class _Node(msgspec.Struct, rename={"name": "LabelName", "kinds": "Subcategory", "parts": "Part"}):
    name: str
    kinds: "list[_Node]" = []
    parts: "list[_Node]" = []  # A wheel is no kind of car, but it may have kinds of its own.


def read_parents(source: Location) -> dict[str, set[str]]:
    parents: dict[str, set[str]] = {}
    waiting = [read_json(source, _Node, "a class hierarchy in Open Images' format")]
    while waiting:
        node = waiting.pop()
        parents.setdefault(node.name, set())
        for kind in node.kinds:
            parents.setdefault(kind.name, set()).add(node.name)
        waiting += node.kinds + node.parts
    return parents


def read_ancestors(source: Location, labels: Sequence[Label]) -> list[set[int]]:
    """Each label's ancestors. The file may know a label by its Freebase id, its id or its name."""
    parents = read_parents(source)
    keys = [next((key for key in (own.freebase, own.id, own.name) if key in parents), "") for own in labels]
    if not any(keys):
        raise InputError(
            f"{source}: this hierarchy has none of the data set's classes. Give the one that belongs to it."
        )
    ancestors = []
    for key in keys:
        found = reachable(key, parents) if key else set()
        if key in found:
            raise InputError(f"{source}: '{key}' is its own ancestor. Break the circle.")
        ancestors.append({position for position, other in enumerate(keys) if other in found})
    return ancestors


def with_relatives(labels: Indices, relatives: Sequence[Sequence[int]]) -> tuple[Indices, Indices]:
    """Return positions in `labels`, each once with its own label and once with each relative."""
    if not any(relatives):
        return np.arange(len(labels)), labels
    families = [[label, *own] for label, own in enumerate(relatives)]
    sizes = np.array([len(family) for family in families])
    position = np.repeat(np.arange(len(labels)), sizes[labels])
    within = np.arange(len(position)) - np.searchsorted(position, position)
    return position, np.fromiter(chain(*families), np.int32)[(np.cumsum(sizes) - sizes)[labels][position] + within]


def descendants_of(ancestors: Sequence[Collection[int]]) -> list[list[int]]:
    return [[label for label, own in enumerate(ancestors) if ancestor in own] for ancestor in range(len(ancestors))]


def reachable(start: Any, parents: Any) -> set[Any]:
    found, frontier = set[Any](), set(parents[start])
    while frontier:
        found |= frontier
        frontier = {parent for node in frontier for parent in parents[node]} - found
    return found
