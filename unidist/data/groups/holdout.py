"""Drawing `val` and `test` from a training split, by group, with each class on each side where it can be."""

import hashlib
from collections.abc import Mapping

import numpy as np

from unidist.data.groups.grouping import joined
from unidist.data.groups.pool import LEFT_OUT, SPLITS, TEST, TRAIN
from unidist.data.table import Annotations, Flags, Indices, run_starts


def draw_holdouts(train: Annotations, group: Indices, claim: Indices, shares: Mapping[str, float]) -> Indices:
    """Return each image's side.

    Images are drawn by a hash of their names, so that few change sides when the data set grows: `val` from one end of
    that order, and `test` from the other. `claim` is the side on which an image's group is already, or `LEFT_OUT`.
    """
    hashes = []
    for file, image_id in zip(train.images.file.to_pylist(), train.images.id.to_pylist(), strict=True):
        # Roboflow's versions of one photo agree up to `.rf.`, and count as one.
        hashes.append(hashlib.sha256((file.partition(".rf.")[0] or str(image_id)).encode()).digest()[:8])
    names, name = np.unique(np.frombuffer(b"".join(hashes), ">u8"), return_inverse=True)
    _, first, inverse = np.unique(group, return_index=True, return_inverse=True)
    leader = joined(np.arange(len(names)), np.column_stack([name, name[first][inverse]]))
    _, unit_of_name, sizes = np.unique(leader, return_inverse=True, return_counts=True)
    unit = unit_of_name[name]  # A unit is drawn whole. They are numbered in the order of the draw.
    claims = np.full(len(sizes), LEFT_OUT)
    np.maximum.at(claims, unit, claim)

    side = np.full(len(sizes), TRAIN)
    held = [SPLITS.index(split) for split in shares]
    for own, share in zip(held, shares.values(), strict=True):
        side[claims == own] = own
        order = np.flatnonzero((side == TRAIN) & (claims <= TRAIN))[:: -1 if own == TEST else 1]
        order = order[np.argsort(claims[order], kind="stable")]  # What another data set trains on comes last.
        wanted = max(round(share * len(names)), 1)
        side[_nearest_to(wanted - sizes[side == own].sum(), order, sizes)] = own
        if own not in side and len(order):
            side[order[sizes[order].argmin()]] = own

    boxes = train.boxes
    classes = len(train.labels)
    pairs = np.unique(unit[boxes.image[~boxes.crowd]].astype(np.int64) * classes + boxes.label[~boxes.crowd])
    if len(pairs):
        _place_rare_classes(side, [TRAIN, *held], *np.divmod(pairs, classes), sizes, claims == LEFT_OUT)
    return side[unit]


def _nearest_to(wanted: int, order: Indices, sizes: Indices) -> list[int]:
    """Take units in order, passing over those that would overshoot by more than they gain."""
    taken = []
    for unit, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        if size < 2 * wanted:
            taken.append(unit)
            wanted -= size
    return taken


def _place_rare_classes(
    side: Indices, sides: list[int], unit: Indices, label: Indices, sizes: Indices, is_free: Flags
) -> None:
    """Move units in `side` until each class is on each side, or has none to spare. Earlier sides come first.

    `unit`, which ascends, and `label` list the classes of each unit.
    """
    counts = np.zeros((len(SPLITS), label.max() + 1), int)  # of units
    np.add.at(counts, (side[unit], label), 1)
    starts = run_starts(unit, len(side))

    def labels_of(own: int) -> Indices:
        return label[starts[own] : starts[own + 1]]

    def is_spare(own: int) -> bool:
        return bool((counts[side[own], labels_of(own)] > 1).all())

    def move(own: int, to: int) -> None:
        counts[side[own], labels_of(own)] -= 1
        counts[to, labels_of(own)] += 1
        side[own] = to

    for to in sides:
        for rare in np.argsort(counts.sum(axis=0), kind="stable").tolist():
            if counts[to, rare]:
                continue
            holders = unit[(label == rare) & is_free[unit]]
            for own in holders[np.argsort(sizes[holders], kind="stable")].tolist():
                home = side[own]
                if not (is_spare(own) or home > to):
                    continue
                # One of like size goes the other way, so that the shares stay.
                others = np.flatnonzero((side == to) & is_free & (sizes <= sizes[own]))
                other = next(filter(is_spare, others[np.argsort(-sizes[others], kind="stable")]), None)
                if other is None and (np.count_nonzero(side == home) == 1 or sizes[own] > sizes[side == to].sum()):
                    continue
                move(own, to)
                if other is not None:
                    move(other, home)
                break
