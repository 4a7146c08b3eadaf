"""Joining images into groups: by their bytes, by their pixels, and by a user's key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from unidist.data.groups.comparison import Overlap, View
from unidist.data.groups.inspector import Catalogue, Inspector
from unidist.data.groups.pool import Pool
from unidist.data.table import Floats, Indices

# A chain of related images is cut if it has more than a third of a data set, into pieces of up to a tenth.
_LONGEST_CHAIN, _LONGEST_PIECE = 1 / 3, 1 / 10
_FEWEST_TO_CUT = 20  # images. Fewer may well be the tiles or versions of one photo.
_NO_PAIRS = np.zeros((0, 2), int)


@dataclass(frozen=True)
class Groups:
    of_image: Indices  # for each row of the pool, the first row of its group
    cuts: Indices  # (n, 2): rows of related originals that are in two pieces of a chain


def groups_by_key(pool: Pool, patterns: Mapping[str, re.Pattern[str] | None]) -> Groups:
    """Join the images of each data set in whose names its pattern finds the same text."""
    group = np.arange(len(pool))
    for dataset, pattern in patterns.items():
        if pattern and pool.keys(dataset):
            first: dict[object, int] = {}
            for row in pool.rows(*pool.keys(dataset)).tolist():
                if match := pattern.search(pool.files[row]):
                    group[row] = first.setdefault(match.groups() or match[0], row)
    return Groups(group, _NO_PAIRS)


def groups_by_pixels(pool: Pool, by_key: Groups, inspector: Inspector) -> Groups:
    """Add to the groups the images that show the same scene."""
    certain = joined(by_key.of_image, np.column_stack([np.arange(len(pool)), pool.original]))
    links, scores = _links(pool, inspector)
    whole = joined(certain, links)
    limit = _piece_limits(pool, whole)
    is_chained = np.isfinite(limit[links[:, 0]])
    chains = links[is_chained][np.argsort(-scores[is_chained], kind="stable")]
    group = joined(certain, np.concatenate([links[~is_chained], _strongest(pool, certain, chains, limit)]))
    return Groups(group, links[group[links[:, 0]] != group[links[:, 1]]])


def joined(group: Indices, links: Indices) -> Indices:
    """Return the groups after joining those of each two linked rows. A group is known by its first row."""
    parent, (first, second) = np.arange(len(group)), group[links].T
    while (is_apart := parent[first] != parent[second]).any():
        first, second = first[is_apart], second[is_apart]
        ends = parent[first], parent[second]
        np.minimum.at(parent, np.maximum(*ends), np.minimum(*ends))
        while (parent[parent] != parent).any():
            parent = parent[parent]
    return parent[group]


def _links(pool: Pool, inspector: Inspector) -> tuple[Indices, Floats]:
    """Return the pairs of originals that show the same scene, and how alike they are."""
    content, sizes = pool.column("content"), pool.column("size")
    (seen,) = np.nonzero(content)
    contents, first, inverse = np.unique(content[seen], return_index=True, return_inverse=True)
    if len(contents) < 2:
        return _NO_PAIRS, np.zeros(0)
    files = [pool.files[row] for row in seen.tolist()]
    found = inspector.find_overlaps(Catalogue(contents, inverse, files, sizes[seen]))
    pairs = seen[first][found["pair"]]
    order = np.argsort(joined(np.arange(len(pool)), pairs)[pairs[:, 0]], kind="stable")  # so that few are read twice
    pairs, transforms = pairs[order], found["transform"][order]
    view = cache(lambda row: View(pool.file(row), int(content[row]), tuple(sizes[row].tolist()), pool.objects(row)))
    overlaps = [Overlap(view(a), view(b), each) for (a, b), each in zip(pairs.tolist(), transforms, strict=True)]
    scores = inspector.compare(overlaps) if overlaps else np.zeros(0)
    return pairs[scores > 0], scores[scores > 0]


def _piece_limits(pool: Pool, group: Indices) -> Floats:
    """Return, for each row in a chain that is too long, the most different images that a piece may have."""
    limit = np.full(len(pool), np.inf)
    for dataset in {key.dataset for key in pool.splits}:
        originals = np.unique(pool.original[pool.rows(*pool.keys(dataset))])
        is_long = np.bincount(group[originals], minlength=len(pool)) > max(
            _LONGEST_CHAIN * len(originals), _FEWEST_TO_CUT
        )
        limit[is_long] = np.minimum(limit[is_long], _LONGEST_PIECE * len(originals))
    return limit[group]


def _strongest(pool: Pool, group: Indices, links: Indices, limit: Floats) -> Indices:
    """Return those of the links, which come strongest first, that make no piece too large."""
    if not len(links):
        return links
    from scipy.cluster.hierarchy import DisjointSet

    size = np.bincount(group[np.unique(pool.original)], minlength=len(pool))
    pieces, kept = DisjointSet(np.unique(group[links]).tolist()), []
    for number, (first, second) in enumerate(group[links].tolist()):
        total = size[pieces[first]] + size[pieces[second]]
        if total <= limit[first] and pieces.merge(first, second):
            size[pieces[first]] = total
            kept.append(number)
    return links[kept]
