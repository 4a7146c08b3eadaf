"""One image laid exactly on another, and measures of how they differ that brightness, colour and noise hardly move."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unidist.data.groups.sketches import Grey, Transform

Plane = NDArray[np.float32]

_BLUR = 0.9  # pixels
_LEAST_AREA = 100  # pixels
_STRONG = 60  # squared grey levels of detail
_SURROUNDINGS, _NEARBY = (9, 9), (5, 5)  # windows
_TRACKED = (np.stack(np.meshgrid(np.arange(5), np.arange(5)), axis=-1).reshape(-1, 2) + 0.5) / 5  # of the overlap


class Overlay:
    """Two images in the pixels of the first. `mapping` leads from those to the second's, to within a few pixels."""

    def __init__(self, first: Grey, second: Grey, mapping: Transform) -> None:
        import cv2

        scale = abs(np.linalg.det(mapping[:, :2])) ** 0.5
        self._ours = cv2.GaussianBlur(first.astype(np.float32), (5, 5), _BLUR)
        self._source = cv2.GaussianBlur(second.astype(np.float32), (2 * round(2 * scale) + 1,) * 2, _BLUR * scale)
        self._contents = _content(first), _content(second)
        self._lay(mapping)
        for _ in range(2 if 3 * self.area < first.size else 1):  # A strip's own borders hold the tracking back.
            if self.area >= _LEAST_AREA:
                self._lay(self.mapping @ np.vstack([self._correction(), [0, 0, 1]]))
        ours, theirs = self._details
        spread = cv2.norm(ours) * cv2.norm(theirs) + 1e-6
        self.correlation: float = (ours * theirs).sum().item() / spread if self.area >= _LEAST_AREA else 0
        self.difference: float = cv2.mean(cv2.absdiff(self._ours, self._theirs), self._shared)[0]  # grey levels
        shares = self.area / (np.array([cv2.countNonZero(each) for each in self._contents]) / [1, scale**2] + 1)
        self.is_whole = bool(shares.min() > 0.75)

    def has_changes(self) -> bool:
        """Return whether at any place one has detail that the other lacks, beyond their noise."""
        import cv2

        energy, residual = self._local
        samples = residual[::3, ::3][self._shared[::3, ::3] > 0]
        noise = np.partition(samples, len(samples) // 2)[len(samples) // 2] if len(samples) else 0
        is_white = (np.maximum(self._ours, self._theirs) > 248).view(np.uint8)  # Brightening burns detail out.
        is_burnt = cv2.dilate(cv2.erode(is_white, None), np.ones(_SURROUNDINGS, np.uint8))
        return bool(((residual > 0.5 * energy + 6 * noise + 20) & (is_burnt == 0)).any())

    @cached_property
    def texture(self) -> int:
        """The pixels that agree, and near which edges run several ways. Plain ground and stripes prove nothing."""
        import cv2

        across, down = cv2.Sobel(self._ours, -1, 1, 0, ksize=1), cv2.Sobel(self._ours, -1, 0, 1, ksize=1)
        xx, yy, xy = (cv2.blur(product, (7, 7)) for product in (across * across, down * down, across * down))
        energy, residual = self._local
        is_textured = xx * yy - xy * xy > 0.12 * (xx + yy) ** 2 + 0.1
        return int(np.count_nonzero(is_textured & (residual < 0.2 * energy) & (self._shared > 0)))

    def is_in_both(self, owner: int, left: int, top: int, right: int, bottom: int) -> bool | None:
        """Return whether what a box holds in image 0 or 1 is at or near that place in the other. None if unclear."""
        import cv2

        area = (right - left) * (bottom - top)
        left, top, right, bottom = (max(end, 0) for end in (left, top, right, bottom))
        box = np.s_[top:bottom, left:right]
        if min(self._shared[box].shape) < 3 or np.count_nonzero(self._shared[box]) < 0.3 * area:
            return None
        patch, other = self._details[owner][box], self._details[1 - owner]
        own_energy = cv2.norm(patch, cv2.NORM_L2SQR)
        if own_energy < 2 * patch.size:
            return None
        energy, residual = (plane[box] for plane in self._local)
        weight = np.minimum(energy, _STRONG)  # A caption or a hole over a part of it must not outweigh the rest.
        if weight[residual < 0.3 * energy].sum() > 0.65 * weight.sum():
            return True
        reach = min(max(patch.shape) // 2, max(other.shape) // 6)
        around = other[max(top - reach, 0) : bottom + reach, max(left - reach, 0) : right + reach]
        return bool(cv2.matchTemplate(around, patch, cv2.TM_SQDIFF).min() < 0.4 * own_energy)

    @cached_property
    def _local(self) -> tuple[Plane, Plane]:
        """Near each pixel, the mean squares of both images' detail, and of its difference."""
        import cv2

        ours, theirs = self._details
        return cv2.blur(ours * ours + theirs * theirs, _NEARBY), cv2.blur((ours - theirs) ** 2, _NEARBY)

    def _lay(self, mapping: Transform) -> None:
        """Find the overlap, and each image's detail there: what differs from its surroundings, at one contrast."""
        import cv2

        self.mapping = mapping
        shared = self._warped(self._contents[1], cv2.INTER_NEAREST) & self._contents[0]
        self._shared = cv2.erode(shared, np.ones(_NEARBY, np.uint8), borderValue=0)
        self._theirs = self._warped(self._source, cv2.INTER_LINEAR)
        self.area = int(cv2.countNonZero(self._shared))
        mask = self._shared.astype(np.float32)
        weight = cv2.blur(mask, _SURROUNDINGS) + 1e-6
        ours, theirs = (
            (plane - cv2.blur(plane * mask, _SURROUNDINGS) / weight) * mask for plane in (self._ours, self._theirs)
        )
        gain = ((cv2.norm(ours, cv2.NORM_L1) + 1) / (cv2.norm(theirs, cv2.NORM_L1) + 1)) ** 0.5
        self._details: tuple[Plane, Plane] = ours / gain, theirs * gain

    def _warped(self, of_second: NDArray[Any], interpolation: int) -> NDArray[Any]:
        import cv2

        return cv2.warpAffine(
            of_second, self.mapping, self._ours.shape[::-1], flags=interpolation | cv2.WARP_INVERSE_MAP
        )

    def _correction(self) -> Transform:
        """Return the small transform that is left between the images, whatever moves in them."""
        import cv2

        left, top, width, height = cv2.boundingRect(self._shared)
        points = (_TRACKED * [width, height] + [left, top]).astype(np.float32)
        ours, theirs = (cv2.addWeighted(detail, 3, detail, 0, 128, dtype=cv2.CV_8U) for detail in self._details)
        stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.05
        moved, found, _ = cv2.calcOpticalFlowPyrLK(
            ours, theirs, points, None, winSize=(16, 16), maxLevel=1, criteria=stop
        )
        (rows,) = np.nonzero(found.ravel())
        if len(rows) < 6:
            return np.eye(2, 3)
        fitted, _ = cv2.estimateAffine2D(
            points[rows], moved[rows], ransacReprojThreshold=0.7, maxIters=40, refineIters=2
        )
        return fitted if fitted is not None and np.abs(fitted[:, :2] - np.eye(2)).max() < 0.3 else np.eye(2, 3)


def _content(grey: Grey) -> Grey:
    """Return 1 for each pixel but those of the black corners and bars that turning and padding leave."""
    import cv2

    height, width = grey.shape
    filled = np.zeros((height + 2, width + 2), np.uint8)
    for x, y in ((0, 0), (width - 1, 0), (0, height - 1), (width - 1, height - 1)):
        if grey[y, x] < 6 and not filled[y + 1, x + 1]:
            cv2.floodFill(grey.copy(), filled, (x, y), 0, 6, 6, cv2.FLOODFILL_FIXED_RANGE | cv2.FLOODFILL_MASK_ONLY | 4)
    return 1 - filled[1:-1, 1:-1]
