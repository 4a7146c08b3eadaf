"""The resolution at which a model sees images, chosen from the sizes of the boxes.

An image's side is here the square root of its area. In prediction nobody says which data set an image is from, so
a resolution belongs to a size of image, and data sets with images of about one size share the highest of theirs.
"""

from collections.abc import Sequence

import numpy as np

from unidist.data.table import Annotations

FEW_IMAGES = 800  # to train on. They leave time for more pixels, and are soon learnt by heart.

_SMALL_BOXES, _THEIR_SIDE = 10, 28  # This percentile of the boxes should span so many pixels: two patches.
_FULL_CLASS = 20  # boxes. A class with fewer counts for less.
_LARGEST_SIDE = 1400
_ENLARGEMENT, _LARGEST_ENLARGED = 4 / 3, 560  # It adds no detail, but a small object gets more of the patches.
_SIMILAR = 2**0.5  # Images whose sides differ by less than this factor are of one size.
_STEP = 28  # Sides are rounded to this, so that a few more boxes seldom change them.


def resolutions_for(splits: Sequence[Annotations], smallest: int) -> tuple[tuple[int, int], ...]:
    """Return pairs of an image's typical side and the side at which such images are seen, in pixels, smallest first.

    Args:
        splits: each data set's training split.
        smallest: the least side to see an image at.
    """
    enlargement = _ENLARGEMENT if sum(len(split.images) for split in splits) <= FEW_IMAGES else 1
    groups: list[list[tuple[float, float]]] = []
    for side, called_for in sorted(map(_sides, splits)):
        wanted = max(called_for, min(enlargement * called_for, _LARGEST_ENLARGED), smallest)
        if not groups or side > _SIMILAR * groups[-1][0][0]:
            groups.append([])
        groups[-1].append((side, wanted))
    columns = (np.transpose(group) for group in groups)
    return tuple((_rounded(sides.mean()), _rounded(wanted.max())) for sides, wanted in columns)


def _sides(split: Annotations) -> tuple[float, float]:
    """Return the side of the split's median image, and the side that its boxes call for."""
    image_sides = np.sqrt(split.images.size.prod(axis=1, dtype=float)).clip(min=1)
    objects = split.boxes.take(np.flatnonzero(~split.boxes.crowd))
    shares = np.sqrt(objects.xywh[:, 2:].prod(axis=1)) / image_sides[objects.image]
    # AP is a mean over classes, so a class of small objects counts as much as a commoner one of large objects.
    weights = 1 / np.bincount(objects.label).clip(min=_FULL_CLASS)[objects.label]
    small = np.percentile(shares, _SMALL_BOXES, weights=weights, method="inverted_cdf") if len(shares) else 1
    side = float(np.median(image_sides))
    return side, min(_THEIR_SIDE / max(small, 1e-6), side, _LARGEST_SIDE)


def _rounded(side: float) -> int:
    return _STEP * max(round(side / _STEP), 1)
