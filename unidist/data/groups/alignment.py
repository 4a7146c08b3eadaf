"""Working out from two sketches how one image would lie on the other.

Each `align_` function takes the sketches of n pairs. It returns the rows that it could align, and their transforms.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unidist.data.groups.sketches import KEYPOINTS, LEVELS_PER_OCTAVE, THUMBNAIL_SIDE, Sketches, Transform, in_pixels
from unidist.data.table import Flags, Floats, Indices

_MATCHES, _FEWEST_AGREEING = 20, 4
_LEAST_OVERLAP = 3  # rows of a thumbnail
_LEAST_OF_TURNS, _LEAST_OF_SHIFTS = 0.8, 0.75  # correlations


@dataclass(frozen=True)
class Keypoints:
    """Arrays of one shape. Points are complex numbers."""

    place: NDArray[np.complex64]
    arrow: NDArray[np.complex64]  # its size and angle
    is_mirrored: Flags

    @classmethod
    def of(cls, sketches: Sketches, image: Indices, slot: Indices) -> Self:
        place = (sketches["place"][image, slot] / np.float32(255)).view(np.complex64)[..., 0]
        size = np.exp2(sketches["level"][image, slot] / np.float32(LEVELS_PER_OCTAVE))
        return cls(place, size * _DIRECTIONS[sketches["angle"][image, slot]], sketches["is_mirrored"][image, slot])

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.place[index], self.arrow[index], self.is_mirrored[index])

    def onto(self, others: Self) -> "Similarities":
        """Return the maps that lay each of these on its counterpart."""
        mirrors = self.is_mirrored != others.is_mirrored
        return Similarities(self.place, others.place, others.arrow / _mirrored(self.arrow, mirrors), mirrors)


_DIRECTIONS = np.exp(2j * np.pi * np.arange(256) / 256).astype(np.complex64)


@dataclass(frozen=True)
class Similarities:
    """Maps that mirror, turn and scale about `start`, and move it to `end`."""

    start: NDArray[np.complex64]
    end: NDArray[np.complex64]
    factor: NDArray[np.complex64]
    mirrors: Flags

    def agrees(self, first: Keypoints, second: Keypoints) -> Flags:
        """Return whether each map lays `first` near `second`. One keypoint gives only a rough map."""
        own = first.onto(second)
        way = self.factor * _mirrored(first.place - self.start, self.mirrors)
        is_near = np.abs(self.end + way - second.place) < 0.02 + 0.25 * np.abs(way)
        return is_near & (own.mirrors == self.mirrors) & (np.abs(own.factor - self.factor) < 0.45 * np.abs(self.factor))


def _mirrored(points: NDArray[np.complex64], mirrors: Flags) -> NDArray[np.complex64]:
    return np.where(mirrors, points.conj(), points)


def align_by_keypoints(first: Sketches, second: Sketches) -> tuple[Indices, Transform]:
    """Fit a transform to the most keypoints that match and agree."""
    import cv2

    products = first["descriptor"].astype(np.float32) @ second["descriptor"].astype(np.float32).transpose(0, 2, 1)
    pair, counterpart = np.arange(len(first))[:, None], products.argmax(axis=2)
    likeness = products[pair, np.arange(KEYPOINTS), counterpart]
    slot = np.argsort(-likeness, axis=1, kind="stable")[:, :_MATCHES]
    ours, theirs = Keypoints.of(first, pair, slot), Keypoints.of(second, pair, counterpart[pair, slot])
    agrees = ours[:, :, None].onto(theirs[:, :, None]).agrees(ours[:, None], theirs[:, None])
    agrees &= likeness[pair, slot][:, None] > 0
    agrees = agrees[pair[:, 0], agrees.sum(axis=2).argmax(axis=1)]
    rows, transforms = [], []
    for row in np.flatnonzero(agrees.sum(axis=1) >= _FEWEST_AGREEING):
        start, end = [side.place[row, agrees[row]].view(np.float32).reshape(-1, 2) for side in (ours, theirs)]
        transform, fits = cv2.estimateAffine2D(start, end, ransacReprojThreshold=0.02, maxIters=30, refineIters=3)
        if transform is not None and fits.sum() >= _FEWEST_AGREEING:
            rows.append(row)
            transforms.append(transform)
    found = np.reshape(transforms, (-1, 2, 3))
    longer, shorter = np.linalg.svd(np.nan_to_num(found[:, :, :2]), compute_uv=False).T
    is_plausible = (longer < 2.5 * shorter) & (longer < 4) & (shorter > 1 / 4)
    return np.array(rows, int)[is_plausible], found[is_plausible]


def align_by_turn(first: Sketches, second: Sketches) -> tuple[Indices, Transform]:
    """Take the best of the eight ways to lay one whole image on the other. This needs no keypoints."""
    ours, theirs = (side["thumbnail"].astype(np.float32) for side in (first, second))
    ours, theirs = (_unit(side - side.mean(axis=(1, 2), keepdims=True)) for side in (ours, theirs))
    scores, transforms = [], []
    for pixels, axes in ((ours, np.eye(2)), (ours.transpose(0, 2, 1), np.eye(2)[::-1])):
        for across, down in ((1, 1), (-1, 1), (1, -1), (-1, -1)):
            scores.append(np.einsum("nij,nij->n", pixels[:, ::down, ::across], theirs))
            transforms.append(np.column_stack([axes * [[across], [down]], [across < 0, down < 0]]))
    (rows,) = np.nonzero(np.max(scores, axis=0) >= _LEAST_OF_TURNS)
    return rows, np.array(transforms)[np.argmax(scores, axis=0)[rows]]


def align_by_shift(first: Sketches, second: Sketches) -> tuple[Indices, Transform]:
    """Take the best shift across or down. This finds tiles whose overlap is too narrow for keypoints."""
    shifts = np.arange(_LEAST_OVERLAP - THUMBNAIL_SIDE, THUMBNAIL_SIDE - _LEAST_OVERLAP + 1)
    lines = np.arange(THUMBNAIL_SIDE)
    meets = ((lines - lines[:, None])[:, :, None] == shifts).astype(np.float32)  # our line, their line, shift
    scores = []
    for axes in ((0, 2, 1), (0, 1, 2)):
        ours, theirs = (np.diff(side["thumbnail"].transpose(axes).astype(np.float32)) for side in (first, second))
        shared = (ours @ theirs.transpose(0, 2, 1)).reshape(len(ours), -1) @ meets.reshape(-1, len(shifts))
        energies = ((ours**2).sum(axis=2) @ meets.sum(axis=1)) * ((theirs**2).sum(axis=2) @ meets.sum(axis=0))
        scores.append(shared / np.sqrt(energies + 1))
    joined = np.hstack(scores)
    (rows,) = np.nonzero(joined.max(axis=1) >= _LEAST_OF_SHIFTS)
    axis, best = np.divmod(joined[rows].argmax(axis=1), len(shifts))
    transforms = np.tile(np.eye(2, 3), (len(rows), 1, 1))
    transforms[np.arange(len(rows)), axis, 2] = shifts[best] / THUMBNAIL_SIDE
    return rows, transforms


def correlations(first: NDArray[np.uint8], second: NDArray[np.uint8], transforms: Transform) -> Floats:
    """Return how well the edges of each two thumbnails agree where they overlap, from -1 to 1."""
    import cv2

    shape = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    laid = np.empty((2, len(first), *shape), np.float32)
    for row, (ours, theirs, transform) in enumerate(zip(first, second, transforms, strict=True)):
        if abs(transform[0, 0] * transform[1, 1] - transform[0, 1] * transform[1, 0]) < 1:  # Work on the coarser.
            ours, theirs, transform = theirs, ours, cv2.invertAffineTransform(transform)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        laid[0, row] = ours
        laid[1, row] = cv2.warpAffine(
            theirs.astype(np.float32), in_pixels(transform, shape, shape), shape, flags=flags, borderValue=np.nan
        )
    edges = np.concatenate([laid[:, :, 2:] - laid[:, :, :-2], (laid[..., 2:] - laid[..., :-2]).swapaxes(2, 3)], axis=2)
    is_shared = ~np.isnan(edges[1])
    edges = np.where(is_shared, edges, 0)
    edges /= np.sqrt(np.abs(edges) + 2)  # A few strong edges, such as a black corner's, must not decide.
    scores = (_unit(edges[0]) * _unit(edges[1])).sum(axis=(1, 2))
    return np.where(is_shared.sum(axis=(1, 2)) >= 2 * THUMBNAIL_SIDE, scores, 0)


def _unit(squares: NDArray[np.float32]) -> NDArray[Any]:
    return squares / np.sqrt((squares**2).sum(axis=(1, 2), keepdims=True) + 1e-6)
