"""How two label spaces differ."""

from dataclasses import dataclass
from itertools import combinations

from unidist.data.labels import Label, references
from unidist.labelspace.align import align
from unidist.labelspace.space import LabelSpace


@dataclass(frozen=True)
class Comparison:
    """Labels are written `dataset:name`. Each tuple holds the first file's part, then the second's."""

    classes: tuple[int, int]
    merged_pairs: tuple[int, int]
    shared_pairs: int
    pairs_only_in: tuple[list[tuple[str, str]], list[tuple[str, str]]]
    labels_only_in: tuple[list[str], list[str]]


def compare(first: LabelSpace, second: LabelSpace) -> Comparison:
    """Find the pairs of labels that only one of the spaces merges, and the labels that only one of them has."""
    forward = align(first, second)
    backward = {match: label for label, match in forward.items()}
    first_pairs, first_labels = _only_in(first, second, forward)
    second_pairs, second_labels = _only_in(second, first, backward)
    merged_pairs = len(_merged_pairs(first)), len(_merged_pairs(second))
    return Comparison(
        classes=(len(first.classes), len(second.classes)),
        merged_pairs=merged_pairs,
        shared_pairs=merged_pairs[0] - len(first_pairs),
        pairs_only_in=(first_pairs, second_pairs),
        labels_only_in=(first_labels, second_labels),
    )


def _merged_pairs(space: LabelSpace) -> list[tuple[Label, Label]]:
    return [pair for unified in space.classes for pair in combinations(unified.members, 2)]


def _only_in(
    space: LabelSpace, other: LabelSpace, matches: dict[Label, Label]
) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the merged pairs and the labels of `space` that `other` lacks. `matches` leads from `space` to `other`."""
    names = dict(zip(space.labels, references(space.labels), strict=True))
    other_class = dict(zip(matches, other.class_ids(list(matches.values())), strict=True))
    pairs = [
        (names[first], names[second])
        for first, second in _merged_pairs(space)
        if first not in matches or other_class[first] != other_class.get(second)
    ]
    return pairs, [name for label, name in names.items() if label not in matches]
