"""A label is a data set and an id. Its name is only for people."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from unidist.data.names import visible_name
from unidist.errors import SourceError, suggest


@dataclass(frozen=True)
class Label:
    dataset: str
    id: str
    name: str = field(default="", compare=False)
    freebase: str = field(default="", compare=False)  # Open Images' id, by which others' label spaces know it
    frequency: str = field(default="", compare=False)  # LVIS's r, c or f
    is_heading: bool = field(default=False, compare=False)  # listed only as the `supercategory` of others
    original: int | str | None = field(default=None, compare=False)  # the id as a JSON file wrote it


def written_id(text: str) -> int | str:
    """Return an id as JSON should hold it: a number where that loses nothing."""
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text


def id_order(label_id: int | str) -> tuple[bool, int | str]:
    """Return a key that sorts numbers by value, and before text."""
    return isinstance(label_id, str), label_id


def printed_names(labels: Sequence[Label]) -> list[str]:
    """Return each label's name, as `name#id` where its data set uses the name twice."""
    uses = Counter((label.dataset, label.name) for label in labels)
    return [label.name if uses[label.dataset, label.name] == 1 else f"{label.name}#{label.id}" for label in labels]


def references(labels: Sequence[Label]) -> list[str]:
    """Return how users refer to each label: `dataset:name`."""
    return [f"{label.dataset}:{name}" for label, name in zip(labels, printed_names(labels), strict=True)]


def find_label(reference: str, labels: Sequence[Label], source: str) -> int:
    """Return the position of `dataset:name`, `dataset:name#id` or `dataset:id`, tried in that order."""
    dataset, _, wanted = (part.strip() for part in reference.partition(":"))
    candidates = {index: label for index, label in enumerate(labels) if label.dataset == dataset}
    found = (
        [index for index, label in candidates.items() if label.name == wanted]
        or [index for index, label in candidates.items() if f"{label.name}#{label.id}" == wanted]
        or [index for index, label in candidates.items() if label.id == wanted]
        or [index for index, label in candidates.items() if label.name == visible_name(wanted)]
    )
    if len(found) == 1:
        return found[0]
    known = references(labels)
    if found:
        choices = " or ".join(known[index] for index in found)
        raise SourceError(source, f"'{reference}' names {len(found)} labels. Write {choices}.")
    advice = suggest(reference, known) or " Write dataset:name."
    raise SourceError(source, f"there is no label '{reference}'.{advice}")
