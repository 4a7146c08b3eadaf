"""Finding the few pairs of images that are worth a closer look, in time that grows almost linearly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unidist.data.groups.alignment import Keypoints, align_by_keypoints, align_by_shift, align_by_turn, correlations
from unidist.data.groups.sketches import DIMENSIONS, KEYPOINTS, THUMBNAIL_SIDE, Sketches
from unidist.data.table import Arrays, Indices, count_earlier, joined_arrays

Pairs = Indices  # (n, 2): rows of sketches, the lower first

_NEIGHBOURS = 4  # of a keypoint or thumbnail, besides itself
_PROBES = 3
_CELL_SIZE = 24  # vectors
_MOST_PER_IMAGE = 6  # pairs. A large group is still joined through its members.
_IMAGES_AT_ONCE, _PAIRS_AT_ONCE = 4096, 512
_LEAST_CORRELATION, _LEAST_OF_TILES = 0.6, 0.75


def find_overlaps(sketches: Sketches, namesakes: Pairs, neighbours: Pairs) -> Arrays:
    """Return the `pair`s whose thumbnails agree where they overlap, and the `transform` from the first to the second.

    The files' names suggest `namesakes` as versions of one photo, and `neighbours` as frames or tiles.
    """
    alike = _with_alike_thumbnails(sketches)
    attempts = (
        (align_by_keypoints, [_with_alike_keypoints(sketches), namesakes], _LEAST_CORRELATION),
        (align_by_turn, [alike, namesakes], _LEAST_CORRELATION),
        (align_by_shift, [neighbours], _LEAST_OF_TILES),
    )
    found = [{"pair": np.zeros((0, 2), int), "transform": np.zeros((0, 2, 3)), "score": np.zeros(0)}]
    for align, lists, least in attempts:
        candidates = distinct(np.concatenate(lists))
        for start in range(0, len(candidates), _PAIRS_AT_ONCE):
            pairs = candidates[start : start + _PAIRS_AT_ONCE]
            first, second = sketches[pairs[:, 0]], sketches[pairs[:, 1]]
            rows, transforms = align(first, second)
            scores = correlations(first["thumbnail"][rows], second["thumbnail"][rows], transforms)
            kept = scores >= least
            found.append({"pair": pairs[rows[kept]], "transform": transforms[kept], "score": scores[kept]})
    table = joined_arrays(found)
    order = np.argsort(-table["score"], kind="stable")
    order = order[count_earlier(table["pair"][order]) == 0]
    ranks = count_earlier(table["pair"][order].reshape(-1, 1)).reshape(-1, 2)
    is_named = np.isin(_codes(table["pair"][order]), _codes(distinct(np.concatenate([namesakes, neighbours]))))
    order = order[(ranks.min(axis=1) < _MOST_PER_IMAGE) | is_named]
    order = order[np.argsort(_codes(table["pair"][order]))]
    return {"pair": table["pair"][order], "transform": table["transform"][order]}


def distinct(pairs: Pairs) -> Pairs:
    """Return each pair of two different rows once, in order."""
    codes = np.unique(_codes(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1)))
    return np.column_stack(np.divmod(codes, 2**32))


def _codes(pairs: Pairs) -> Indices:
    return pairs[:, 0].astype(np.int64) * 2**32 + pairs[:, 1]


def _with_alike_thumbnails(sketches: Sketches) -> Pairs:
    """Pair images by their lowest frequencies, whose strengths no mirror or quarter turn changes."""
    waves = np.cos(np.pi * np.outer(np.arange(7), np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE).astype(np.float32)
    parts = np.split(sketches["thumbnail"], range(_IMAGES_AT_ONCE, len(sketches), _IMAGES_AT_ONCE))
    strengths = np.concatenate([np.abs(waves @ part @ waves.T) for part in parts])
    row, column = np.array(np.triu_indices(7))[:, 1 : DIMENSIONS + 1]
    vectors = (strengths[:, row, column] + strengths[:, column, row]) * (row + column)
    vectors = np.rint(127 * vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)).astype(np.int8)
    nearest = _index(vectors).search(vectors.astype(np.float32), _NEIGHBOURS)[1]
    own, rank = np.nonzero(nearest >= 0)
    return np.column_stack([own, nearest[own, rank]])


def _with_alike_keypoints(sketches: Sketches) -> Pairs:
    """Pair images in which several keypoints are each other's neighbours, and agree on how one lies on the other."""
    image, slot = np.nonzero(np.arange(KEYPOINTS) < sketches["count"][:, None])
    vectors = sketches["descriptor"][image, slot]
    index = _index(vectors)
    found = [np.zeros((0, 2), int)]
    for own in np.split(np.arange(len(image)), np.searchsorted(image, range(0, len(sketches), _IMAGES_AT_ONCE))):
        nearest = index.search(vectors[own].astype(np.float32), _NEIGHBOURS + 1)[1]
        row, rank = np.nonzero((nearest >= 0) & (image[nearest] != image[own, None]))
        matches = np.column_stack([own[row], nearest[row, rank]])
        matches = matches[np.argsort(_codes(image[matches]), kind="stable")]
        # Comparing each match with the next few of its pair is enough to tell a pair from chance.
        codes, agreeing = _codes(image[matches]), []
        for gap in (1, 2, 3):
            (at,) = np.nonzero(codes[gap:] == codes[:-gap])
            ends = [Keypoints.of(sketches, image[end], slot[end]) for end in (*matches[at].T, *matches[at + gap].T)]
            agreeing.append(codes[at[ends[0].onto(ends[1]).agrees(ends[2], ends[3])]])
        codes, votes = np.unique(np.concatenate(agreeing), return_counts=True)
        pairs = np.column_stack(np.divmod(codes[np.argsort(-votes, kind="stable")], 2**32))
        found.append(pairs[count_earlier(pairs[:, :1]) < _MOST_PER_IMAGE])
    return np.concatenate(found)


def _index(vectors: NDArray[np.int8]) -> Any:
    """Return a nearest-neighbour index, whose cells grow in number with the vectors and not in size."""
    import faiss

    bits = int(np.log2(max(len(vectors) / _CELL_SIZE, 1)) / 2 + 0.5)
    index: Any = faiss.index_factory(DIMENSIONS, f"IMI2x{bits},Flat" if bits >= 3 else "Flat")
    if not index.is_trained:
        index.nprobe = _PROBES
        index.train(vectors[:: max(len(vectors) // (64 << bits), 1)].astype(np.float32))
    for start in range(0, len(vectors), _IMAGES_AT_ONCE * KEYPOINTS):
        index.add(vectors[start : start + _IMAGES_AT_ONCE * KEYPOINTS].astype(np.float32))
    return index
