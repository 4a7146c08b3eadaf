"""Which boxes are looked at."""

import numpy as np
import pytest
from PIL import Image

from tests.support import coco, picture, read_dataset, write
from unidist.data.images.crops import cut_out
from unidist.pipeline.stages.embeddings import crops_to_embed


def sample(folder, boxes, images):
    write(folder / "a.json", coco(["cat", "dog"], boxes, images))
    return crops_to_embed(read_dataset(folder, train={"annotations": "a.json", "images": "."})[0])


@pytest.mark.parametrize("images", [40, 200])
def test_the_sample_does_not_grow_with_the_images_and_takes_large_boxes_of_different_ones(tmp_path, images):
    for image in range(1, images + 1):
        picture(tmp_path / f"{image}.png")
    each = [(1, (0, 0, 50, 50)), (1, (50, 50, 40, 40)), (1, (0, 60, 5, 5)), (2, (0, 0, 99, 99), True)]
    crops = sample(tmp_path, [(image, *box) for image in range(1, images + 1) for box in each], images)
    assert len(crops) == len({crop.file for crop in crops}) == 32
    assert ({crop.label for crop in crops}, min(crop.side for crop in crops) > 40) == ({0}, True)


def test_a_crop_shows_its_box_and_images_that_do_not_fit_are_passed_over(tmp_path):
    image = Image.new("RGB", (100, 100))
    image.paste("red", (60, 10, 90, 50))
    image.save(tmp_path / "1.png")
    picture(tmp_path / "2.png", (70, 30))
    write(tmp_path / "3.png", "not an image")
    crops = sample(tmp_path, [(number, 1, (60, 10, 30, 40)) for number in (1, 2, 3, 4)], 4)
    good, *bad = cut_out(crops, 58)
    assert bad == [None, None]
    assert (np.asarray(good)[..., 0] > 127).mean() == pytest.approx((50 / 58) ** 2, abs=0.02)
