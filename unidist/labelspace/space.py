"""A label space, whose classes hold at most one label from each data set, and its file label_space.json."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from unidist.data.hierarchy import reachable
from unidist.data.labels import Label, id_order, references, written_id
from unidist.errors import SourceError
from unidist.labelspace import Group
from unidist.parsing.json_files import json_bytes, read_versioned_json
from unidist.storage import Location

FORMAT = 2
FILE = "label_space.json"


@dataclass(frozen=True)
class UnifiedClass:
    name: str
    members: tuple[Label, ...]
    parents: tuple[int, ...] = ()  # the ids of the classes that it is a kind of


@dataclass(frozen=True)
class LabelSpace:
    """The unified classes. A class's id is its position in `classes`."""

    classes: tuple[UnifiedClass, ...]
    objective: float | None = None  # None unless it was solved for
    exhaustive: bool = True  # False if a limit cut the search or the solver short
    has_ids: bool = True  # False for a file that knows labels by name only
    has_hierarchy: bool = False  # whether parents were given or looked for

    @property
    def labels(self) -> list[Label]:
        return [member for unified in self.classes for member in unified.members]

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(label.dataset for label in self.labels))

    def labels_of(self, dataset: str) -> list[Label]:
        """Return one data set's labels, in the order of their ids."""
        labels = (label for label in self.labels if label.dataset == dataset)
        return sorted(labels, key=lambda label: id_order(written_id(label.id.removeprefix("#"))))

    def groups(self, labels: Sequence[Label]) -> list[Group]:
        """Return each class's members, as positions in `labels`."""
        position = {label: index for index, label in enumerate(labels)}
        return [tuple(position[member] for member in unified.members) for unified in self.classes]

    def class_ids(self, labels: Sequence[Label]) -> list[int]:
        """Return the id of the class that holds each label."""
        class_of = {member: index for index, unified in enumerate(self.classes) for member in unified.members}
        return [class_of[label] for label in labels]

    def ancestors(self) -> list[set[int]]:
        """Return the ids of all classes above each class."""
        parents = {index: unified.parents for index, unified in enumerate(self.classes)}
        return [reachable(index, parents) for index in parents]


def partitioned_space(labels: Sequence[Label]) -> LabelSpace:
    """Return the label space in which every label is a class by itself."""
    return LabelSpace(tuple(UnifiedClass(label.name, (label,)) for label in labels))


def name_classes(
    groups: Sequence[Group],
    labels: Sequence[Label],
    chosen: Mapping[int, str] | None = None,
    taken: Sequence[str] = (),
) -> tuple[UnifiedClass, ...]:
    """Make a class of each group, with a name that no other class has and that is not `taken`.

    A group gets the name that is `chosen` for its position. Otherwise it takes a member's name: if possible one that
    several members use or no other group could claim, and then the one that most members use.
    """
    names = dict(chosen or {})
    used = {name.casefold() for name in (*names.values(), *taken)}
    votes = [Counter(labels[member].name.casefold() for member in group) for group in groups]
    claims = Counter(name for group_votes in votes for name in group_votes)
    full_names = references(labels)

    def preference(position: int, name: str) -> tuple[bool, int]:
        count = votes[position][name.casefold()]
        is_contested = count == 1 and claims[name.casefold()] > 1
        return is_contested, -count

    # Large groups choose first, so that a merged class keeps a contested name.
    for position, group in sorted(enumerate(groups), key=lambda entry: -len(entry[1])):
        if position not in names:
            free = [labels[member].name for member in group if labels[member].name.casefold() not in used]
            names[position] = min(free, key=partial(preference, position), default=full_names[group[0]])
            used.add(names[position].casefold())
    return tuple(
        UnifiedClass(names[position], tuple(labels[member] for member in group))
        for position, group in enumerate(groups)
    )


class _LabelEntry(msgspec.Struct, omit_defaults=True):
    dataset: str
    id: int | str
    name: str = ""
    freebase: str = ""


class _ClassEntry(msgspec.Struct, omit_defaults=True):
    name: str
    members: list[_LabelEntry]
    parents: tuple[int, ...] | None = None


class _SpaceFile(msgspec.Struct, kw_only=True):
    format: int
    objective: float | None = None
    exhaustive: bool = True
    classes: list[_ClassEntry]


def label_space_bytes(space: LabelSpace) -> bytes:
    classes = []
    for unified in space.classes:
        members = [
            _LabelEntry(label.dataset, written_id(label.id), label.name, label.freebase) for label in unified.members
        ]
        classes.append(_ClassEntry(unified.name, members, unified.parents if space.has_hierarchy else None))
    return json_bytes(
        _SpaceFile(format=FORMAT, objective=space.objective, exhaustive=space.exhaustive, classes=classes)
    )


def read_label_space(source: Location) -> LabelSpace:
    file = read_versioned_json(source, _SpaceFile, "a label space", FORMAT)
    classes = []
    for entry in file.classes:
        members = tuple(Label(member.dataset, str(member.id), member.name, member.freebase) for member in entry.members)
        classes.append(UnifiedClass(entry.name, members, entry.parents or ()))
    has_hierarchy = any(entry.parents is not None for entry in file.classes)
    return validated(LabelSpace(tuple(classes), file.objective, file.exhaustive, has_hierarchy=has_hierarchy), source)


def validated(space: LabelSpace, source: Location) -> LabelSpace:
    """Return the space, unless a class has two labels of one data set or impossible parents, or a label two classes."""
    class_of: dict[Label, str] = {}
    for unified in space.classes:
        record = f"class '{unified.name}'"
        if len({member.dataset for member in unified.members}) < len(unified.members):
            raise SourceError(source, "has two labels of one data set. Split it.", record)
        for member in unified.members:
            if member in class_of:
                name = f"{member.dataset}:{member.name or member.id}"
                raise SourceError(source, f"{name} is already in '{class_of[member]}'. Keep it in one class.", record)
            class_of[member] = unified.name
        if unknown := [parent for parent in unified.parents if not 0 <= parent < len(space.classes)]:
            raise SourceError(source, f"its parent {unknown[0]} is no class. Ids are positions, from 0.", record)
    for index, ancestors in enumerate(space.ancestors()):
        if index in ancestors:
            raise SourceError(source, "is its own ancestor. Break the circle.", f"class '{space.classes[index].name}'")
    return space
