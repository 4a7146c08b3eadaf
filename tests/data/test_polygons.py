import numpy as np
import pytest
from pycocotools import mask as coco_mask

from unidist.data.masks import encoded


@pytest.mark.parametrize("decimals", [0, 1, 2, 6])
def test_polygons_get_the_pixels_that_pycocotools_gives_them(decimals):
    """These cross themselves, repeat corners, and reach beyond the image on every side."""
    random = np.random.default_rng(decimals)
    for _ in range(2000):
        width, height = random.integers(1, random.choice([4, 40, 700]), 2).tolist()
        polygons = [
            (random.uniform(-0.3, 1.3, (random.integers(3, 12), 2)) * (width, height)).round(decimals).ravel().tolist()
            for _ in range(random.choice([1, 1, 1, 3]))
        ]
        expected = coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))["counts"]
        assert encoded(polygons, width, height) == expected, (polygons, width, height)
