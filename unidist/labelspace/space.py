"""A label space: classes, each made of at most one label from each data set; and its file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from unidist.data.labels import Label, id_order, references, written_id
from unidist.errors import InputError
from unidist.labelspace import Group
from unidist.parsing.json_files import json_bytes, read_versioned_json
from unidist.storage import Location

FORMAT = 1
FILE = "label_space.json"


@dataclass(frozen=True)
class UnifiedClass:
    name: str
    members: tuple[Label, ...]


@dataclass(frozen=True)
class LabelSpace:
    """A class's id is its position."""

    classes: tuple[UnifiedClass, ...]
    objective: float | None = None  # None unless it was solved for
    exhaustive: bool = True
    has_ids: bool = True  # False for a file that knows labels by name only

    @property
    def labels(self) -> list[Label]:
        return [member for unified in self.classes for member in unified.members]

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(label.dataset for label in self.labels))

    def labels_of(self, dataset: str) -> list[Label]:
        """One data set's labels, in the order of their ids."""
        labels = (label for label in self.labels if label.dataset == dataset)
        return sorted(labels, key=lambda label: id_order(written_id(label.id.removeprefix("#"))))

    def groups(self, labels: Sequence[Label]) -> list[Group]:
        """Each class's members, as positions in `labels`."""
        position = {label: index for index, label in enumerate(labels)}
        return [tuple(position[member] for member in own.members) for own in self.classes]

    def class_ids(self, labels: Sequence[Label]) -> list[int]:
        class_of = {member: index for index, unified in enumerate(self.classes) for member in unified.members}
        return [class_of[label] for label in labels]


def partitioned_space(labels: Sequence[Label]) -> LabelSpace:
    """The label space in which nothing is merged."""
    return LabelSpace(tuple(UnifiedClass(label.name, (label,)) for label in labels))


def name_classes(
    groups: Sequence[Group],
    labels: Sequence[Label],
    chosen: Mapping[int, str] | None = None,
    taken: Sequence[str] = (),
) -> tuple[UnifiedClass, ...]:
    """Give each group a name of its own: the one `chosen` for its position, or else a member's.

    A name that no other group could claim is best, and then the one that most members use.
    """
    names = dict(chosen or {})
    used = {name.casefold() for name in (*names.values(), *taken)}
    claims = Counter(name for group in groups for name in {labels[member].name.casefold() for member in group})
    full_names = references(labels)
    # Large groups choose first, so that a merged class keeps a contested name.
    for position, group in sorted(enumerate(groups), key=lambda entry: -len(entry[1])):
        if position not in names:
            votes = Counter(labels[member].name.casefold() for member in group)
            options = sorted(
                (labels[member].name for member in group),
                key=lambda name: (
                    votes[name.casefold()] == 1 < claims[name.casefold()],
                    -votes[name.casefold()],
                ),
            )
            names[position] = next((name for name in options if name.casefold() not in used), full_names[group[0]])
            used.add(names[position].casefold())
    return tuple(
        UnifiedClass(names[position], tuple(labels[member] for member in group))
        for position, group in enumerate(groups)
    )


class _Member(msgspec.Struct, omit_defaults=True):
    dataset: str
    id: int | str
    name: str = ""
    freebase: str = ""


class _Class(msgspec.Struct):
    name: str
    members: list[_Member]


class _File(msgspec.Struct, kw_only=True):
    format: int
    objective: float | None = None
    exhaustive: bool = True
    classes: list[_Class]


def label_space_bytes(space: LabelSpace) -> bytes:
    classes = [
        _Class(
            unified.name,
            [_Member(own.dataset, written_id(own.id), own.name, own.freebase) for own in unified.members],
        )
        for unified in space.classes
    ]
    return json_bytes(_File(format=FORMAT, objective=space.objective, exhaustive=space.exhaustive, classes=classes))


def read_label_space(source: Location) -> LabelSpace:
    file = read_versioned_json(source, _File, "a label space", FORMAT)
    classes = tuple(
        UnifiedClass(
            entry.name, tuple(Label(own.dataset, str(own.id), own.name, own.freebase) for own in entry.members)
        )
        for entry in file.classes
    )
    return validated(LabelSpace(classes, file.objective, file.exhaustive), source)


def validated(space: LabelSpace, source: Location) -> LabelSpace:
    homes: dict[Label, str] = {}
    for unified in space.classes:
        if len({member.dataset for member in unified.members}) < len(unified.members):
            raise InputError(f"{source}, class '{unified.name}': has two labels of one data set. Split it.")
        for member in unified.members:
            if member in homes:
                raise InputError(
                    f"{source}, class '{unified.name}': {member.dataset}:{member.name or member.id} is "
                    f"already in '{homes[member]}'. Keep it in one class."
                )
            homes[member] = unified.name
    return space
