"""The resolution follows from the sizes of the boxes, and an image's own size tells which one it gets."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests.support import coco, write
from unidist.data.dataset import ReadOptions, read_datasets
from unidist.data.settings import DataConfig
from unidist.models.dense.architecture import DenseArchitecture
from unidist.models.onnx_file import preprocessing
from unidist.models.pixels import resized_size
from unidist.models.resolution import FEW_IMAGES, resolutions_for
from unidist.models.transforms import RandomTile, TrainingSample

ARCHITECTURE = DenseArchitecture(224, is_frozen=False, follows_boxes=True, resolutions=((420, 280), (1120, 840)))


def split_of(folder, boxes, images, side):
    file = write(folder / f"{side}.json", coco(["cell", "platelet"], boxes, images, side))
    (dataset,), _ = read_datasets({"a": DataConfig.model_validate({"train": str(file)})}, ReadOptions(images="none"))
    return dataset.splits["train"]


@pytest.mark.parametrize(
    ("images_and_boxes", "expected"),
    [
        ([(560, 56)], [(560, 280)]),  # Boxes get 28 pixels,
        ([(420, 7)], [(420, 420)]),  # but no image is enlarged for that,
        ([(560, 280)], [(560, 224)]),  # or seen at less than the smallest side,
        ([(5600, 28)], [(5600, 1400)]),  # or at more than the largest.
        ([(1120, 28), (420, 42)], [(420, 280), (1120, 1120)]),
        ([(560, 56), (616, 44)], [(588, 392)]),
    ],
)
def test_small_boxes_raise_the_resolution_of_images_of_their_size(tmp_path, images_and_boxes, expected):
    splits = [split_of(tmp_path, [(1, 1, (0, 0, box, box))], FEW_IMAGES + 1, side) for side, box in images_and_boxes]
    assert list(resolutions_for(splits, 224)) == expected


@pytest.mark.parametrize(
    ("side", "box", "expected"), [(420, 35, 448), (420, 7, 560), (504, 7, 560), (840, 7, 840), (420, 200, 224)]
)
def test_few_images_get_a_third_more_up_to_a_tile(tmp_path, side, box, expected):
    split = split_of(tmp_path, [(1, 1, (0, 0, box, box))], FEW_IMAGES, side)
    assert resolutions_for([split], 224) == ((side, expected),)


@pytest.mark.parametrize(("small_boxes", "side"), [(20, 560), (1, 224)])
def test_a_class_of_small_objects_raises_the_resolution_unless_it_is_rare(tmp_path, small_boxes, side):
    boxes = [(1, 1, (at, 0, 200, 200)) for at in range(300)] + [(1, 2, (at, 0, 28, 28)) for at in range(small_boxes)]
    assert resolutions_for([split_of(tmp_path, boxes, 1, 560)], 224) == ((560, side),)


def test_an_image_is_seen_like_those_nearest_in_size_by_the_model_and_its_file():
    session = onnxruntime.InferenceSession(preprocessing(ARCHITECTURE).SerializeToString())
    for size, expected in {(100, 100): (280, 280), (800, 200): (560, 140), (1000, 4000): (420, 1680)}.items():
        assert resized_size(size, ARCHITECTURE) == expected
        pixels, _ = session.run(None, {"image": np.zeros((size[1], size[0], 3), np.uint8)})
        assert pixels.shape[:1:-1] == expected


def test_boxes_follow_the_image_into_a_random_tile():
    image, seen = Image.new("RGB", (1500, 900)), 0
    image.paste("white", (600, 300, 900, 500))
    sample = TrainingSample.of(image, np.array([[600.0, 300, 300, 200]]), [None])
    for seed in range(20):
        tile = RandomTile(ARCHITECTURE, 300)(sample, np.random.default_rng(seed))
        assert tile.image.size == (300, 300)
        if white := tile.image.getbbox():
            assert tile.corners[0].clamp(0, 300).tolist() == pytest.approx(white, abs=1.6)
            seen += 1
    assert 5 < seen < 20
