"""An image's sketch: a thumbnail, and keypoints that stay the same when it is cropped, turned, mirrored or recoloured.

Keypoints are the extrema of differences of Gaussians, as in SIFT. They are found in a small square, so stretching
changes nothing. Each is described by the Fourier coefficients of rings around it, in which a turn is a phase and a
mirror a sign. OpenCV's SIFT takes several times as long as decoding the image, and does not match mirrored ones.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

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
_LEAST_RESPONSE = 0.5  # grey levels
_RADII, _SPOKES = np.array([1.3, 2.6, 4.0]), 16  # Radii are multiples of the blur.
_RINGS = (_RADII[:, None] * np.exp(2j * np.pi * np.arange(_SPOKES) / _SPOKES)).ravel().astype(np.complex64)
_HARMONICS = np.arange(5)
_FOURIER = np.exp(-2j * np.pi * np.outer(np.arange(_SPOKES), _HARMONICS) / _SPOKES).astype(np.complex64)
_WEIGHTS = np.array([0.6, 0.7, 1.0, 1.5, 1.9], np.float32)  # Photos have less of the higher harmonics.
_TELLING = np.delete(np.arange(27), [4, 18, 23])  # Two are faint, and the turn fixes the third.


def sketch_of(grey: Grey) -> Sketches:
    """Return one image's sketch, as an array without axes."""
    import cv2

    sketch = np.zeros((), SKETCH)
    square = _shrunk(grey)
    sketch["thumbnail"] = cv2.resize(square, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    start, end = _inside_bars(square)
    if (end - start < _SIDE).any():
        (left, top), (right, bottom) = (np.array([start, end]) * grey.shape[::-1] / _SIDE).round().astype(int)
        square = _shrunk(grey[top : max(bottom, top + 1), left : max(right, left + 1)])

    levels = np.empty((len(_BLURS), _SIDE, _SIDE), np.float32)
    previous = square.astype(np.float32)
    for blurred, blur in zip(levels, np.sqrt(np.diff(_BLURS**2, prepend=0.25)), strict=True):
        previous = cv2.GaussianBlur(previous, (2 * int(2.5 * blur + 0.5) + 1,) * 2, blur, blurred)
    level, place = _extrema(levels)
    if count := len(level):
        sketch["count"], sketch["level"][:count] = count, level
        sketch["place"][:count] = ((place + 0.5) * (end - start) / _SIDE + start) * 255 / _SIDE + 0.5
        sketch["angle"][:count], sketch["is_mirrored"][:count], sketch["descriptor"][:count] = _described(
            levels, level, place
        )
    return sketch


def in_pixels(transform: Transform, first: tuple[int, ...], second: tuple[int, ...]) -> Transform:
    """Return the transform between the pixels of two arrays of these shapes."""
    linear = transform[:, :2] * np.array(second[::-1])[:, None] / first[::-1]
    return np.column_stack([linear, transform[:, 2] * second[::-1] + linear.sum(axis=1) / 2 - 0.5])


def in_fractions(transform: Transform, first: tuple[int, ...], second: tuple[int, ...]) -> Transform:
    """Undo `in_pixels`."""
    shift = transform[:, 2] + 0.5 - transform[:, :2].sum(axis=1) / 2
    return np.column_stack([transform[:, :2] * first[::-1], shift]) / np.array(second[::-1])[:, None]


def _shrunk(grey: Grey) -> NDArray[Any]:
    import cv2

    # Averaging is far quicker by whole factors.
    factor = max(-(-min(grey.shape) // _SIDE), 2)
    return cv2.resize(cv2.resize(grey, (factor * _SIDE,) * 2), (_SIDE,) * 2, interpolation=cv2.INTER_AREA)


def _inside_bars(square: Grey) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the corners of what lies between plain bars, such as those of a letterbox."""
    start, end = np.zeros(2, int), np.full(2, _SIDE)
    for axis, lines in enumerate((square.T, square)):
        if np.ptp(lines[:: _SIDE - 1]) <= 4:
            (varied,) = np.nonzero(np.ptp(lines, axis=1) > 8)
            if len(varied) >= _SIDE // 4:
                start[axis], end[axis] = varied[0], varied[-1] + 1
    return start, end


def _extrema(levels: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the levels, and the x and y in pixels, of the strongest blobs."""
    import cv2

    response = np.abs(levels[1:] - levels[:-1])
    nearby = cv2.dilate(response.reshape(-1, _SIDE), np.ones((3, 3), np.uint8)).ravel()
    flat, plane = response.ravel(), _SIDE * _SIDE
    at = np.flatnonzero(flat[plane:-plane] == nearby[plane:-plane]) + plane
    at = at[flat[at] > np.maximum(np.maximum(nearby[at - plane], nearby[at + plane]), _LEAST_RESPONSE)]
    around = flat[at[:, None] + (np.arange(-1, 2)[:, None] * _SIDE + np.arange(-1, 2)).ravel()]
    peak = around[:, 4]
    before, after = around[:, [3, 1]], around[:, [5, 7]]
    bend = 2 * peak[:, None] - before - after + 1e-6
    twist = (around[:, 0] + around[:, 8] - around[:, 2] - around[:, 6]) / 4
    level, place = at // plane, np.column_stack([at % _SIDE, at % plane // _SIDE])
    is_blob = 16 * (bend[:, 0] * bend[:, 1] - twist**2) > bend.sum(axis=1) ** 2  # Along an edge, a place is vague.
    is_inside = np.minimum(place, _SIDE - 1 - place).min(axis=1) >= 2 * _BLURS[level]
    (kept,) = np.nonzero(is_blob & is_inside)
    kept = kept[np.argsort(-peak[kept], kind="stable")[:KEYPOINTS]]
    return level[kept], (place + (after - before) / (2 * bend))[kept]


def _described(
    levels: NDArray[np.float32], level: NDArray[Any], place: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return each keypoint's angle, whether it is mirrored, and its descriptor, which neither of those changes."""
    import cv2

    points = (place[:, :1] + 1j * place[:, 1:] + _BLURS[level, None] * _RINGS).astype(np.complex64)
    points = points.view(np.float32).reshape(len(level), -1, 2).clip(0, _SIDE - 1)
    points[..., 1] += (level[:, None] - 1) * _SIDE
    rings = cv2.remap(levels.reshape(-1, _SIDE), points, None, cv2.INTER_LINEAR)
    rings -= rings.mean(axis=1, keepdims=True)
    waves = (rings.reshape(-1, _SPOKES) @ _FOURIER).reshape(len(level), len(_RADII), -1) * _WEIGHTS
    angle = -np.angle(waves[:, 1, 1] + waves[:, 2, 1])
    waves *= np.exp(1j * angle[:, None] * _HARMONICS)[:, None]
    is_mirrored = waves[:, :, 2].imag.sum(axis=1) < 0
    sines = waves.imag[:, :, 1:].reshape(len(level), -1) * np.where(is_mirrored, -1, 1)[:, None]
    vectors = np.hstack([waves.real.reshape(len(level), -1), sines]).take(_TELLING, axis=1)
    vectors *= 127 / np.sqrt((vectors**2).sum(axis=1, keepdims=True) + 1e-6)
    return np.rint(angle * 128 / np.pi).astype(int) % 256, is_mirrored, np.rint(vectors)
