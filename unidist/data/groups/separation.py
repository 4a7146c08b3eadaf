"""Putting each group on one side of the splits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from unidist.data.formats.joining import can_join, join_parts
from unidist.data.groups.grouping import Groups
from unidist.data.groups.holdout import draw_holdouts
from unidist.data.groups.pool import LEFT_OUT, SPLITS, TEST, TRAIN, Pool, SplitKey
from unidist.data.settings import Duplicates
from unidist.data.table import Annotations, Flags, Indices

_MOST_LOST = 0.25  # of a training split. Beyond that, its data set is split again.


@dataclass(frozen=True)
class Separation:
    """The side that each image of a pool is on in the end."""

    pool: Pool
    groups: Groups
    holdouts: Mapping[str, Mapping[str, float]]  # the shares of each data set's
    side: Indices
    split_again: list[str]  # data sets

    def is_leak(self) -> Flags:
        """Return which images have a relative on a later side."""
        latest = _latest(self.groups.of_image, self.side)
        of_original = _latest(self.pool.original, self.side)
        beyond_cut = np.full(len(self.pool), LEFT_OUT)
        np.maximum.at(beyond_cut, self.groups.cuts, of_original[self.groups.cuts[:, ::-1]])
        return (self.side != LEFT_OUT) & (self.side < np.maximum(latest, beyond_cut[self.pool.original]))

    def splits(self, dataset: str) -> dict[str, Annotations]:
        """Return a data set's splits, with its holdouts."""
        keys, splits = self.pool.keys(dataset), {}
        for side, name in enumerate(SPLITS):
            home = SplitKey(dataset, "train" if name in self.holdouts[dataset] else name)
            if home not in keys:
                continue
            parts = []
            for key in sorted(keys, key=lambda key: key != home):
                split, (rows,) = self.pool.splits[key], np.nonzero(self.side[self.pool.rows(key)] == side)
                if len(rows) or key == home:
                    parts.append(split if len(rows) == len(split.images) else split.of_images(rows))
            splits[name] = replace(join_parts(parts) if parts[1:] else parts[0], title=f"{dataset} {name}")
        return splits


def separate(
    pool: Pool,
    groups: Groups,
    holdouts: Mapping[str, Mapping[str, float]],
    action: Duplicates,
    *,
    keeps_scored: bool = False,
) -> Separation:
    """Split again what needs it, draw the holdouts, and leave out what is still on two sides.

    A given `val` or `test` split stays whole unless its data set is split again, which `keeps_scored` forbids. Data
    sets take their turns by name, and each follows the earlier ones in the groups that they share.
    """
    side, group = pool.given.copy(), groups.of_image
    datasets = list(dict.fromkeys(key.dataset for key in pool.splits))
    is_leak = Separation(pool, groups, holdouts, side, []).is_leak()
    may_move = action == "separate" and not keeps_scored
    costly = [dataset for dataset in datasets if may_move and _is_costly(pool, dataset, is_leak)]

    may_go = np.zeros(len(pool), bool)
    for dataset in costly:
        may_go[pool.rows(*pool.keys(dataset))] = True
    is_settled = (side > TRAIN) & ~may_go
    is_mixed = _latest(group, is_leak.astype(int)) > 0
    for dataset in costly:
        rows = pool.rows(*pool.keys(dataset))
        claim = _latest(group, np.where(is_settled, side, LEFT_OUT))
        side[rows] = _split_again(side[rows], pool.copies(rows), group[rows], is_mixed[rows], claim[rows])
        is_settled[rows] = True

    drawn = {}
    is_settled[:] = True
    for dataset in datasets:
        if holdouts[dataset] and SplitKey(dataset, "train") in pool.splits:
            rows = pool.rows(*pool.keys(dataset))
            drawn[dataset] = rows = rows[side[rows] == TRAIN]
            is_settled[rows] = False
    for dataset, rows in drawn.items():
        train = Separation(pool, groups, holdouts, side, []).splits(dataset)["train"]
        claim = _latest(group, np.where(is_settled, side, LEFT_OUT))
        side[rows] = draw_holdouts(train, group[rows], claim[rows], holdouts[dataset])
        is_settled[rows] = True

    separation = Separation(pool, groups, holdouts, side, costly)
    if action == "warn":
        return separation
    may_go |= pool.given == TRAIN
    return replace(separation, side=np.where(separation.is_leak() & may_go, LEFT_OUT, side))


def _latest(group: Indices, side: Indices) -> Indices:
    """Return, for each row, the latest side that its group is on."""
    latest = np.full(len(group), LEFT_OUT)
    np.maximum.at(latest, group, side)
    return latest[group]


def _is_costly(pool: Pool, dataset: str, is_leak: Flags) -> bool:
    keys = pool.keys(dataset)
    if len(keys) < 2 or keys[0].split != "train" or not can_join([pool.splits[key] for key in keys]):
        return False
    train = pool.rows(keys[0])
    return bool(is_leak[train].sum() > _MOST_LOST * len(train))


def _split_again(given: Indices, copy_of: Indices, group: Indices, is_mixed: Flags, claim: Indices) -> Indices:
    """Return the sides of one data set's images, in shares like those given. Only groups that are on two sides move."""
    sides = np.unique(given)
    side = np.where(is_mixed, np.where(np.isin(claim, sides), claim, LEFT_OUT), given)
    is_repeat = given < _latest(copy_of, given)  # A file that was in two splits is kept once.
    side[is_repeat] = LEFT_OUT
    is_free = is_mixed & (claim == LEFT_OUT) & ~is_repeat

    have = np.bincount(side[side != LEFT_OUT], minlength=TEST + 1)[sides]
    wanted = np.bincount(given)[sides] / len(given) * (have.sum() + is_free.sum())
    _, member_of, sizes = np.unique(group[is_free], return_inverse=True, return_counts=True)
    chosen = np.empty(len(sizes), int)
    shuffled = np.random.default_rng(0).permutation(len(sizes))
    for done, own in enumerate(shuffled[np.argsort(-sizes[shuffled], kind="stable")].tolist()):
        is_last_chance = len(sizes) - done <= np.count_nonzero(have == 0)
        chosen[own] = np.argmax(have == 0) if is_last_chance else np.argmax(wanted - have)
        have[chosen[own]] += sizes[own]
    side[is_free] = sides[chosen[member_of]]
    return side
