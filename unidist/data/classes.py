"""From the classes that a data set's files list to its labels: one list for all splits, as the config wants it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from unidist.data.checks.problems import Problems
from unidist.data.hierarchy import descendants_of, read_ancestors, with_relatives
from unidist.data.labels import Label, find_label, printed_names
from unidist.data.settings import DataConfig
from unidist.data.table import ABSENT, PARTIAL, PRESENT, Annotations, Indices, Verified, renumbered
from unidist.errors import InputError
from unidist.storage import Location


@dataclass(frozen=True)
class Classes:
    labels: tuple[Label, ...] = ()
    listed: tuple[Label, ...] = ()  # as the files have them, and so as a detector trained on those has them
    targets: tuple[int, ...] = ()  # for each of `listed`: its position in `labels`, or -1

    @classmethod
    def of(cls, labels: Sequence[Label]) -> Self:
        return cls(tuple(labels), tuple(labels), tuple(range(len(labels))))


def settle_classes(
    name: str,
    config: DataConfig,
    hierarchy: Location | None,
    splits: Mapping[str, Annotations],
    problems: Mapping[str, Problems],
) -> tuple[Classes, dict[str, Annotations]]:
    """Return the classes, and the splits on their labels. Raises `InputError` for a bad setting."""
    listed = list(next(iter(splits.values())).labels)
    own_count = len(listed)  # After these come the classes that only later splits have.
    places = {split: _place(annotations.labels, listed, own_count) for split, annotations in splits.items()}
    boxes = {split: np.bincount(places[split], own.boxes_per_label(), len(listed)) for split, own in splits.items()}

    new_names = {_find(old, listed, name, "rename"): new for old, new in config.rename.items()}
    wanted = _wanted(name, config, listed, new_names)
    dummies = [at for at in sorted(wanted) if listed[at].is_heading and not any(own[at] for own in boxes.values())]
    for position in (at for at in dummies if at < own_count):
        message = f"'{listed[position].name}' only heads the other classes, has no boxes, and is left out."
        first = next(iter(splits))
        problems[first].warn("dummy-class", splits[first].source, f"class {listed[position].id}", message)
    labels, targets = _merge(listed, own_count, wanted - set(dummies), new_names)

    lineage = read_ancestors(hierarchy, listed) if hierarchy else [set[int]() for _ in listed]
    # An object whose class is left out is still one of its nearest ancestor that is not.
    heirs = np.array(
        [
            at
            if targets[at] >= 0
            else max(
                sorted(own for own in lineage[at] if targets[own] >= 0), key=lambda own: len(lineage[own]), default=at
            )
            for at in range(len(listed))
        ],
        np.int32,
    )

    for split, counts in boxes.items():
        source = splits[split].source
        for position in np.flatnonzero((counts > 0) & (targets < 0)).tolist():
            record, count = (
                f"class {listed[position].id}",
                f"'{listed[position].name}' has {counts[position]:.0f} boxes",
            )
            if position not in wanted:
                fate = (
                    "which the config leaves out"
                    if heirs[position] == position
                    else f"which count as '{listed[heirs[position]].name}'"
                )
                problems[split].warn("dropped-class", source, record, f"{count} here, {fate}.")
                continue
            namesakes = sum(label.name == listed[position].name for label in listed[:own_count])
            cause = f"has {namesakes} classes of that name, none with this id" if namesakes else "lacks it"
            advice = "Give the class one name and id in all splits, list it in `names`, or `rename` or `drop` it."
            problems[split].error(
                "unknown-class", source, record, f"{count} here, but the first split {cause}. {advice}"
            )

    ancestors = _merged_ancestors(lineage, targets, len(labels)) if hierarchy else ()
    relabelled = {
        split: replace(
            _relabel(_bequeath(own, places[split], heirs, lineage, targets), targets, len(labels)),
            labels=labels,
            ancestors=ancestors,
        )
        for split, own in splits.items()
    }
    return Classes(labels, tuple(listed[:own_count]), tuple(targets[:own_count].tolist())), relabelled


def _place(labels: Sequence[Label], listed: list[Label], own_count: int) -> Indices:
    """Find labels in `listed` by id where the names agree or one is missing, else by unique name; or append them."""
    by_id = {label.id: position for position, label in enumerate(listed[:own_count])}
    by_name: dict[str, list[int]] = {}
    for position, label in enumerate(listed):
        by_name.setdefault(label.name, []).append(position)
    places = []
    for label in labels:
        same_id, namesakes = by_id.get(label.id), by_name.get(label.name, [])
        if same_id is not None and listed[same_id].name == label.name:
            places.append(same_id)
        elif len(namesakes) == 1:
            places.append(namesakes[0])
        elif same_id is not None and label.id in (label.name, listed[same_id].name):
            places.append(same_id)
        else:
            places.append(len(listed))
            listed.append(label)
    return np.array(places, np.int32)


def _find(reference: str, listed: Sequence[Label], dataset: str, setting: str) -> int:
    """A heading often bears the name of a class."""
    real = [replace(label, name=f"{label.name} (heading)") if label.is_heading else label for label in listed]
    return find_label(f"{dataset}:{reference}", real if reference in printed_names(real) else listed, setting)


def _wanted(dataset: str, config: DataConfig, listed: Sequence[Label], new_names: Mapping[int, str]) -> set[int]:
    """`keep` and `drop` take the new names, or an old one that is no longer in use."""
    named = set()
    for reference in config.keep or config.drop:
        renamed = {position for position, new in new_names.items() if new == reference}
        namesakes = {at for at, own in enumerate(listed) if own.name == reference and at not in new_names}
        named |= (
            renamed | namesakes if renamed else {_find(reference, listed, dataset, "keep" if config.keep else "drop")}
        )
    if not (wanted := named if config.keep else set(range(len(listed))) - named) and listed:
        raise InputError("drop: no class is left. Keep one.")
    return wanted


def _merge(
    listed: Sequence[Label], own_count: int, wanted: set[int], new_names: Mapping[int, str]
) -> tuple[tuple[Label, ...], Indices]:
    """Classes that are renamed alike, or to the name of another, become one, with the id of the first."""
    labels: list[Label] = []
    targets, homes, given = np.full(len(listed), -1, np.int32), dict[str, int](), set(new_names.values())
    for position in sorted(wanted):
        name = new_names.get(position, listed[position].name)
        if name in homes:
            targets[position] = homes[name]
        elif position < own_count:
            targets[position] = len(labels)
            homes |= {name: len(labels)} if name in given else {}
            labels.append(replace(listed[position], name=name))
    return tuple(labels), targets


def _merged_ancestors(ancestors: Sequence[set[int]], targets: Indices, count: int) -> tuple[tuple[int, ...], ...]:
    """A merged class has the ancestors that all its members have."""
    members: list[list[set[int]]] = [[] for _ in range(count)]
    for own, target in zip(ancestors, targets.tolist(), strict=True):
        if target >= 0:
            members[target].append({int(targets[ancestor]) for ancestor in own} - {-1, target})
    return tuple(tuple(sorted(set.intersection(*own))) for own in members)


def _bequeath(
    annotations: Annotations, places: Indices, heirs: Indices, lineage: Sequence[set[int]], targets: Indices
) -> Annotations:
    """Number labels as `listed`. A class that is left out passes its objects up, and its absence down."""
    verified = annotations.verified
    if verified is not None:
        verified = renumbered(verified, "label", places)
        absent, present = (verified.take(np.flatnonzero((verified.state == ABSENT) == own)) for own in (True, False))
        below = [own if targets[at] < 0 else [] for at, own in enumerate(descendants_of(lineage))]
        row, label = with_relatives(absent.label, below)
        verified = Verified.concatenate([replace(absent.take(row), label=label), renumbered(present, "label", heirs)])
    return replace(annotations, boxes=renumbered(annotations.boxes, "label", heirs[places]), verified=verified)


def _relabel(annotations: Annotations, target: Indices, count: int) -> Annotations:
    verified = annotations.verified
    if verified is not None:
        members = np.bincount(target[target >= 0], minlength=count)
        verified = _merged_verified(annotations, verified, target, members) if members.max(initial=0) > 1 else verified
        verified = renumbered(verified, "label", target)
    return replace(annotations, boxes=renumbered(annotations.boxes, "label", target), verified=verified)


def _merged_verified(annotations: Annotations, verified: Verified, target: Indices, members: Indices) -> Verified:
    """A merged class is verified only if all its members are. If some are not, its boxes may be incomplete."""
    boxes, width = annotations.boxes, len(target)
    image, label = np.concatenate([verified.image, boxes.image]), np.concatenate([verified.label, boxes.label])
    state = np.concatenate([verified.state, np.full(len(boxes), PRESENT, np.int8)])
    rows = np.flatnonzero(target[label] >= 0)
    image, label, state = image[rows].astype(np.int64), label[rows], state[rows]
    pairs, first, pair = np.unique(image * len(members) + target[label], return_index=True, return_inverse=True)
    looked_at = np.bincount(pair[np.unique(image * width + label, return_index=True)[1]], minlength=len(pairs))
    merged = np.zeros(len(pairs), np.int8)
    np.maximum.at(merged, pair, state)
    complete = looked_at == members[target[label[first]]]
    found = Verified(image[first].astype(np.int32), label[first], np.where(complete, merged, np.int8(PARTIAL)))
    return found.take(np.flatnonzero(complete | (merged != ABSENT)))
