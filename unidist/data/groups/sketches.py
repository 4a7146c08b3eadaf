"""An image's sketch: a thumbnail, and keypoints that stay the same when it is cropped, turned, mirrored or recoloured.

Keypoints are the extrema of differences of Gaussians, as in SIFT. They are found in a small square, so stretching
changes nothing. Each is described by the Fourier coefficients of rings around it, in which a turn is a phase and a
mirror a sign. OpenCV's SIFT takes several times as long as decoding the image, and does not match mirrored ones.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unidist.data.table import Flags, Floats, Indices, count_earlier
from unidist.parallel import in_batches

Grey = NDArray[np.uint8]  # (height, width)
Sketches = NDArray[np.void]  # of the type `SKETCH`
Transform = NDArray[np.float64]  # (2, 3): affine, between two images that each span 0 to 1 both ways

THUMBNAIL_SIDE, KEYPOINTS, DIMENSIONS = 32, 48, 24
SKETCH = np.dtype(
    [
        ("content", np.int64),  # see `Images.content`
        ("thumbnail", np.uint8, (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
        ("count", np.uint8),  # of keypoints
        ("place", np.uint8, (KEYPOINTS, 2)),  # x and y, in 255ths of the image
        ("level", np.uint8, KEYPOINTS),  # its size doubles every `LEVELS_PER_OCTAVE`
        ("angle", np.uint8, KEYPOINTS),  # in 256ths of a full turn
        ("is_mirrored", np.bool_, KEYPOINTS),
        ("descriptor", np.int8, (KEYPOINTS, DIMENSIONS)),  # of length 127
    ]
)
LEVELS_PER_OCTAVE = 3

_SIDE = 80
_BLURS = 0.9 * 2 ** (np.arange(9) / LEVELS_PER_OCTAVE)  # pixels
_LEAST_RESPONSE, _PLAIN = 0.5, 4  # grey levels
_IMAGES_AT_ONCE = 24
_RADII, _SPOKES = np.array([1.3, 2.6, 4.0]), 16  # Radii are multiples of the blur.
_ANGLES = 2 * np.pi * np.arange(_SPOKES) / _SPOKES
_RINGS = np.array([np.outer(_RADII, wave(_ANGLES)).ravel() for wave in (np.cos, np.sin)], np.float32)
_WEIGHTS = np.array([0.6, 0.7, 1.0, 1.5, 1.9])  # of the harmonics. Photos have less of the higher ones.
_FOURIER = (np.exp(-1j * np.outer(_ANGLES, np.arange(len(_WEIGHTS)))) * _WEIGHTS).astype(np.complex64)
_TELLING = np.delete(np.arange(27), [4, 18, 23])  # Two are faint, and the turn fixes the third.


def _gaussian(blur: float) -> NDArray[np.float32]:
    reach = round(2.5 * blur)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / blur) ** 2)
    return (weights / weights.sum()).astype(np.float32)


_KERNELS = [_gaussian(step) for step in np.sqrt(np.diff(_BLURS**2, prepend=0.25))]  # from each level to the next


def sketches_of(greys: Sequence[Grey]) -> Sketches:
    """Return each image's sketch, with 0 for its `content`."""
    return np.concatenate([_sketches_of(batch) for batch in in_batches(greys, _IMAGES_AT_ONCE)])


def _sketches_of(greys: Sequence[Grey]) -> Sketches:
    import cv2

    sketches = np.zeros(len(greys), SKETCH)
    levels = np.empty((len(greys), len(_BLURS), _SIDE, _SIDE), np.float32)
    start, end = np.zeros((len(greys), 2)), np.full((len(greys), 2), _SIDE)
    peaks = []
    for row, grey in enumerate(greys):
        square = _shrunk(grey)
        sketches["thumbnail"][row] = cv2.resize(square, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        if inside := _inside_bars(square):
            start[row], end[row] = inside
            (left, top), (right, bottom) = (np.array(inside) * grey.shape[::-1] / _SIDE).round().astype(int)
            square = _shrunk(grey[top : max(bottom, top + 1), left : max(right, left + 1)])
        previous = square.astype(np.float32)
        for blurred, kernel in zip(levels[row], _KERNELS, strict=True):
            previous = cv2.sepFilter2D(previous, -1, kernel, kernel, blurred)
        peaks.append(_peaks(levels[row]) + row * levels[0].size)

    image, level, place = _strongest_blobs(levels, np.concatenate(peaks))
    sketches["count"] = np.bincount(image, minlength=len(greys))
    if len(image):
        at = image, count_earlier(image[:, None])
        sketches["level"][at] = level
        sketches["place"][at] = ((place + 0.5) * (end - start)[image] / _SIDE + start[image]) * 255 / _SIDE + 0.5
        sketches["angle"][at], sketches["is_mirrored"][at], sketches["descriptor"][at] = _described(
            levels, image, level, place
        )
    return sketches


def in_pixels(transform: Transform, first: tuple[int, ...], second: tuple[int, ...]) -> Transform:
    """Return the transform between the pixels of two arrays of these shapes."""
    linear = transform[:, :2] * np.array(second[::-1])[:, None] / first[::-1]
    return np.column_stack([linear, transform[:, 2] * second[::-1] + linear.sum(axis=1) / 2 - 0.5])


def _shrunk(grey: Grey) -> NDArray[Any]:
    import cv2

    # Averaging is far quicker by whole factors.
    factor = max(-(-min(grey.shape) // _SIDE), 2)
    return cv2.resize(cv2.resize(grey, (factor * _SIDE,) * 2), (_SIDE,) * 2, interpolation=cv2.INTER_AREA)


def _inside_bars(square: Grey) -> list[list[int]] | None:
    """Return the corners of what lies between plain bars, such as those of a letterbox, if there are any."""
    if abs(int(square[0, 0]) - int(square[-1, -1])) > _PLAIN:
        return None
    start, end = [0, 0], [_SIDE, _SIDE]
    for axis, lines in enumerate((square.T, square)):
        if np.ptp(lines[:: _SIDE - 1]) <= _PLAIN:
            (varied,) = np.nonzero(np.ptp(lines, axis=1) > 2 * _PLAIN)
            if len(varied) >= _SIDE // 4:
                start[axis], end[axis] = int(varied[0]), int(varied[-1]) + 1
    return [start, end]


def _peaks(levels: NDArray[np.float32]) -> Indices:
    """Return the flat positions at which the difference to the next level is greater than all around."""
    import cv2

    rows = levels.reshape(-1, _SIDE)
    response = cv2.absdiff(rows[_SIDE:], rows[:-_SIDE])
    nearby = cv2.dilate(response, None)
    most = np.maximum(np.maximum(nearby[: -2 * _SIDE], nearby[2 * _SIDE :]), nearby[_SIDE:-_SIDE])
    inner = response[_SIDE:-_SIDE]
    return np.flatnonzero((inner == most) & (inner > _LEAST_RESPONSE)) + _SIDE * _SIDE


def _strongest_blobs(levels: NDArray[np.float32], peaks: Indices) -> tuple[Indices, Indices, Floats]:
    """Return each keypoint's image, its level, and its x and y in pixels. An image's strongest come first."""
    _, level, y, x = np.unravel_index(peaks, levels.shape)
    peaks = peaks[np.minimum(np.minimum(x, y), _SIDE - 1 - np.maximum(x, y)) >= 2 * _BLURS[level]]
    window = peaks + (np.arange(-1, 2)[:, None] * _SIDE + np.arange(-1, 2)).reshape(-1, 1)
    around = np.abs(levels.take(window + _SIDE * _SIDE) - levels.take(window))
    before, peak, after = around[[3, 1]], around[4], around[[5, 7]]
    bend = 2 * peak - before - after + 1e-6
    twist = (around[0] + around[8] - around[2] - around[6]) / 4
    (kept,) = np.nonzero(
        16 * (bend[0] * bend[1] - twist**2) > bend.sum(axis=0) ** 2
    )  # Along an edge, a place is vague.
    kept = kept[np.lexsort((-peak[kept], peaks[kept] // levels[0].size))]
    kept = kept[count_earlier(peaks[kept, None] // levels[0].size) < KEYPOINTS]
    image, level, y, x = np.unravel_index(peaks[kept], levels.shape)
    return image, level, ([x, y] + ((after - before) / (2 * bend))[:, kept]).T


def _described(
    levels: NDArray[np.float32], image: Indices, level: Indices, place: Floats
) -> tuple[Indices, Flags, Floats]:
    """Return each keypoint's angle, whether it is mirrored, and its descriptor, which neither of those changes."""
    import cv2

    centres, blurs = place.astype(np.float32).T[:, :, None], _BLURS[level, None].astype(np.float32)
    x, y = (centres + blurs * _RINGS[:, None]).clip(0, _SIDE - 1)
    y = np.rint(32 * y) / 32  # Coarse enough that adding the image's rows rounds nothing, wherever it is in the batch.
    y += ((image * len(_BLURS) + level - 1) * _SIDE)[:, None]
    rings = cv2.remap(levels.reshape(-1, _SIDE), x, y, cv2.INTER_LINEAR)
    rings -= rings.mean(axis=1, keepdims=True)
    waves = (rings.reshape(len(level), len(_RADII), _SPOKES) @ _FOURIER.view(np.float32)).view(np.complex64)
    slope = waves[:, 1, 1] + waves[:, 2, 1]
    turns = np.repeat((slope.conj() / (np.abs(slope) + 1e-9))[:, None], len(_WEIGHTS) - 1, axis=1)
    waves[:, :, 1:] *= turns.cumprod(axis=1)[:, None]
    is_mirrored = waves[:, :, 2].imag.sum(axis=1) < 0
    waves[is_mirrored] = waves[is_mirrored].conj()
    vectors = np.hstack([part.reshape(len(level), -1) for part in (waves.real, waves.imag[:, :, 1:])])[:, _TELLING]
    vectors *= 127 / np.sqrt((vectors**2).sum(axis=1, keepdims=True) + 1e-6)
    return np.rint(-np.angle(slope) * 128 / np.pi).astype(int) % 256, is_mirrored, np.rint(vectors)
