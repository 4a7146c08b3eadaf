"""Parents that the config gives, within a data set or across two, on top of the data sets' own hierarchies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from unidist.data.dataset import Dataset
from unidist.data.hierarchy import reachable
from unidist.data.labels import Label, find_label, references
from unidist.errors import SourceError

Parents = Mapping[str, Sequence[str]]  # by child, all as `dataset:name`


def ancestors_across(datasets: Sequence[Dataset], parents: Parents) -> dict[Label, list[Label]]:
    labels = [label for dataset in datasets for label in dataset.labels]
    above: dict[Label, set[Label]] = {label: set() for label in labels}
    for dataset in datasets:
        for label, own in zip(dataset.labels, next(iter(dataset.splits.values())).ancestors, strict=False):
            above[label] = {dataset.labels[position] for position in own}
    for child, names in parents.items():
        above[labels[find_label(child, labels, "parents")]] |= {
            labels[find_label(own, labels, "parents")] for own in names
        }

    order = {label: position for position, label in enumerate(labels)}
    found = {label: sorted(reachable(label, above), key=order.__getitem__) for label in labels}
    for label, name in zip(labels, references(labels), strict=True):
        if label in found[label]:
            raise SourceError("parents", f"'{name}' is its own ancestor. Break the circle.")
    return found


def with_own_parents(datasets: Sequence[Dataset], parents: Parents) -> list[Dataset]:
    """A model is taught to find a child's objects for its parent too, so scores and costs must count them."""
    if not parents:
        return list(datasets)
    ancestors, result = ancestors_across(datasets, parents), []
    for dataset in datasets:
        position = {label: at for at, label in enumerate(dataset.labels)}
        own = tuple(
            tuple(position[above] for above in ancestors[label] if above in position) for label in dataset.labels
        )
        result.append(
            replace(dataset, splits={name: replace(split, ancestors=own) for name, split in dataset.splits.items()})
        )
    return result
