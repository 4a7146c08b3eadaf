"""Class names that a person takes for one, though they differ in letter case or in invisible characters."""

from dataclasses import replace

import numpy as np

from unidist.data.checks.problems import Problems
from unidist.data.names import plain_name, visible_name
from unidist.data.settings import DataConfig
from unidist.data.table import Annotations, renumbered


def with_one_spelling(split: Annotations, config: DataConfig, problems: Problems) -> Annotations:
    """Where a class is known only by its name, make its spellings one label, with the commonest of them.

    Spellings stay apart if they have ids, if they are single letters, or if the config names them.
    """
    spellings: dict[str, list[int]] = {}
    for position, label in enumerate(split.labels):
        spellings.setdefault(plain_name(label.name), []).append(position)
    named, heir = config.class_names, np.arange(len(split.labels))
    for plain, positions in spellings.items():
        labels = [split.labels[position] for position in positions]
        names = list(dict.fromkeys(label.name for label in labels if not label.is_heading))
        if len(names) < 2 or len(plain) < 2 or not named.isdisjoint(names):
            continue
        outcome = "stay apart, since they have ids. `rename` makes them one"
        if all(label.id == label.name for label in labels):
            counts = split.boxes_per_label()
            heir[positions] = max(positions, key=lambda each: (counts[each], split.labels[each].name == plain))
            outcome = "are taken for one class. `rename` keeps them apart"
        problems.warn("same-name", split.source, None, f"{' and '.join(map(ascii, names))} {outcome}.")

    kept, target = np.unique(heir, return_inverse=True)
    labels = [split.labels[position] for position in kept]
    labels = [
        label if label.name in named else replace(label, name=visible_name(label.name) or label.name)
        for label in labels
    ]
    verified = split.verified and renumbered(split.verified, "label", target)
    return replace(split, labels=tuple(labels), boxes=renumbered(split.boxes, "label", target), verified=verified)
