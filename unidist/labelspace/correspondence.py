"""Which unified classes stand for a label of a data set that was never trained on (Appendix C)."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unidist.data.labels import Label, find_label, printed_names
from unidist.data.word_vectors import embed_names
from unidist.errors import InputError, suggest
from unidist.labelspace.space import LabelSpace
from unidist.parsing.csv_files import csv_bytes
from unidist.storage import Location

FILE = "correspondences.csv"

_FARTHEST = 0.6  # cosine distance; the paper's theta
_SHORTEST_AFFIX = 2  # letters


@dataclass(frozen=True)
class Correspondence:
    label: Label
    classes: tuple[int, ...]
    how: str  # config, name, vectors, containment or none


def correspond(
    labels: Sequence[Label], space: LabelSpace, vectors: Location | None, chosen: Mapping[str, Sequence[str]]
) -> list[Correspondence]:
    """A class answers to its own name and to those of its members. `chosen` overrides, with classes by label."""
    names = [
        (index, name)
        for index, own in enumerate(space.classes)
        for name in (own.name, *(label.name for label in own.members))
    ]
    known = [(index, _words(name)) for index, name in names]
    distances = None
    if vectors is not None:
        embedded = embed_names([*(label.name for label in labels), *(name for _, name in names)], vectors)
        distances = 1 - embedded[: len(labels)] @ embedded[len(labels) :].T
    given = {_find(name, labels): _classes_called(own, space, labels[0].dataset) for name, own in chosen.items()}

    found = []
    for position, label in enumerate(labels):
        words = _words(label.name)

        def where(test: Callable[[Sequence[str], Sequence[str]], bool], words: Sequence[str] = words) -> set[int]:
            return {index for index, other in known if words and other and (test(words, other) or test(other, words))}

        closest = set()
        if distances is not None and (least := distances[position].min()) <= _FARTHEST:
            closest = {names[at][0] for at in np.flatnonzero(distances[position] <= least + 1e-9)}
        ways = {"name": where(_same), "vectors": closest, "containment": where(_holds_words) or where(_has_affix)}
        how = "config" if position in given else next((way for way, classes in ways.items() if classes), "none")
        found.append(Correspondence(label, tuple(sorted(given.get(position, ways.get(how, ())))), how))
    return found


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def _same(first: Sequence[str], second: Sequence[str]) -> bool:
    return "".join(first) == "".join(second)


def _holds_words(whole: Sequence[str], part: Sequence[str]) -> bool:
    return f" {' '.join(part)} " in f" {' '.join(whole)} "


def _has_affix(whole: Sequence[str], part: Sequence[str]) -> bool:
    """As `tvmonitor` has `tv`. It comes last, since `carrot` has `car`."""
    text, affix = "".join(whole), "".join(part)
    return len(affix) >= _SHORTEST_AFFIX and (text.startswith(affix) or text.endswith(affix))


def _find(name: str, labels: Sequence[Label]) -> int:
    return find_label(f"{labels[0].dataset}:{name}", labels, f"unseen.{labels[0].dataset}.matches")


def _classes_called(references: Sequence[str], space: LabelSpace, dataset: str) -> set[int]:
    """A class is given by its name, or by a member's `dataset:name`."""
    classes, source = set[int](), f"unseen.{dataset}.matches"
    for reference in references:
        named = {index for index, unified in enumerate(space.classes) if unified.name == reference}
        if not named and reference.partition(":")[0] not in space.datasets:
            advice = (
                suggest(reference, (own.name for own in space.classes)) or " Write a class's name, or dataset:name."
            )
            raise InputError(f"{source}: there is no class '{reference}'.{advice}")
        classes |= named or set(space.class_ids([space.labels[find_label(reference, space.labels, source)]]))
    return classes


def correspondences_bytes(found: Sequence[Correspondence], space: LabelSpace) -> bytes:
    rows = (
        [own.label.dataset, name, index, "" if index == "" else space.classes[int(index)].name, own.how]
        for own, name in zip(found, printed_names([own.label for own in found]), strict=True)
        for index in own.classes or [""]
    )
    return csv_bytes(["dataset", "label", "class_id", "class", "how"], rows)
