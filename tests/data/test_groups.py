"""Which images are taken to show the same scene."""

import io
from itertools import cycle

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tests.support import coco, landscape, write
from unidist.data.dataset import ReadOptions, read_datasets
from unidist.data.groups import hints
from unidist.data.groups.grouping import joined
from unidist.data.images.decoding import load_image, upright_pixels
from unidist.data.settings import DatasetConfig
from unidist.demo.scenes import LOOKS, draw_scene
from unidist.storage import locate


def groups_among(folder, images, boxes=(), names=None):
    """Return the groups as sets of positions. An image may be a file's bytes; `boxes` has each one's xywh."""
    names = names or [f"{number:x}x.jpg" for number in range(len(images))]
    listed = [(image, 1, xywh) for image, own in enumerate(boxes, start=1) for xywh in own]
    content = coco(["thing"], listed, len(images), size=0)
    for record, name, image in zip(content["images"], names, images, strict=True):
        record["file_name"] = name
        write(folder / name, image if isinstance(image, bytes) else encoded(image))
    write(folder / "boxes.json", content)
    config = DatasetConfig.model_validate({"train": "boxes.json", "val": {"holdout": 0.1}}, context=locate(folder))
    told = []
    read_datasets({"set": config}, ReadOptions(on_groups=told.append))
    group = told[0].separation.groups.of_image if told else np.arange(len(images))
    return [set(np.flatnonzero(group == first).tolist()) for first in np.flatnonzero(np.bincount(group) > 1)]


def encoded(image, **options):
    image.save(buffer := io.BytesIO(), "JPEG", quality=88, **options)
    return buffer.getvalue()


def noisy(image):
    noise = np.random.default_rng(0).normal(0, 15, image.size[::-1])
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


CHANGES = {
    "copied": lambda image: image,
    "stretched": lambda image: image.resize((200, 260), Image.Resampling.NEAREST),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "tilted": lambda image: image.rotate(17, Image.Resampling.BILINEAR),
    "cropped": lambda image: image.crop((50, 20, 300, 200)),
    "padded": lambda image: ImageOps.pad(image, (320, 320), color=114),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.4),
    "noisy": noisy,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_version_of_an_image_is_grouped_with_it_alone(tmp_path, change):
    originals = [landscape(seed, (320, 240)) for seed in range(6)]
    assert groups_among(tmp_path, [*originals, *map(CHANGES[change], originals[:2])]) == [{0, 6}, {1, 7}]


def test_roughly_resized_mirrored_and_turned_copies_of_real_photos_and_smears_are_found(real_data, tmp_path):
    folders = ("formats/voc100/images", "cells/pbc/images/val")
    originals = [load_image(locate(file)) for folder in folders for file in sorted((real_data / folder).iterdir())[:10]]
    changes = zip(originals, cycle(Image.Transpose), cycle([Image.Resampling.NEAREST, Image.Resampling.BILINEAR]))
    copies = [image.resize((224, 224), resampling).transpose(turn) for image, turn, resampling in changes]
    assert groups_among(tmp_path, originals + copies) == [{number, number + 20} for number in range(20)]


@pytest.mark.parametrize("name", ["p{0}_{1}_{2}_{3}_{4}.jpg", "P{0}__1__{1}___{2}.jpg"])
def test_tiles_that_share_a_narrow_strip_are_grouped(tmp_path, name):
    places = [(seed, x, y, x + 160, y + 160) for seed in range(2) for x in (0, 140) for y in (0, 140)]
    tiles = [landscape(seed, (300, 300)).crop(corners) for seed, *corners in places]
    assert groups_among(tmp_path, tiles, names=[name.format(*place) for place in places]) == [
        {0, 1, 2, 3},
        {4, 5, 6, 7},
    ]


def test_a_fixed_cameras_images_are_grouped_only_if_they_have_the_same_objects(tmp_path):
    frames, boxes = [], []
    for objects, step in ((10, 0), (10, 6), (20, 0), (30, 3)):
        frames.append(landscape(0, (320, 240)))
        boxes.append([(20 + 100 * k + step, 30 + 60 * k, 40, 40) for k in range(3)])
        for k, box in enumerate(boxes[-1]):
            frames[-1].paste(landscape(objects + k, (40, 40)), box[:2])
    assert groups_among(tmp_path, frames, boxes, [f"frame{number}.jpg" for number in range(4)]) == [{0, 1}]


def test_frames_without_boxes_that_differ_in_a_small_thing_are_not_grouped(tmp_path):
    frames = [landscape(0).resize((1280, 720)) for _ in range(4)]
    for number, frame in enumerate(frames):
        frame.paste(0, (200 * number + 50, 300, 200 * number + 66, 316))
    assert groups_among(tmp_path, [*frames, ImageOps.mirror(frames[2])]) == [{2, 4}]


def test_blank_broken_and_like_named_images_are_not_grouped(tmp_path):
    images = [Image.new("L", (64, 64)), Image.new("L", (64, 64)), b"", b"", landscape(0), landscape(1)]
    assert groups_among(tmp_path, images, names=[f"1_jpg.rf.{number}.jpg" for number in range(6)]) == []


@pytest.mark.parametrize("size", [(1, 40), (900, 2), (3, 3), (200, 150)])
def test_odd_shapes_and_images_without_keypoints_are_grouped_only_with_copies(tmp_path, size):
    ramp, blank = Image.linear_gradient("L").rotate(90 * (size[0] > size[1])).resize(size), Image.new("L", size)
    groups = groups_among(tmp_path, [ramp, ramp, ImageOps.invert(ramp), blank], [[(0, 0, 1, 1)]])
    assert [group - {2} for group in groups] == [{0, 1}]


def test_the_demos_scenes_are_not_grouped(tmp_path):
    random = np.random.default_rng(0)
    scenes = [draw_scene(look, random) for look in LOOKS for _ in range(80)]
    boxes = [[xywh for _, xywh in scene.things[:2]] for scene in scenes]
    names = [f"{number}.jpg" for number in range(len(scenes))]
    assert groups_among(tmp_path, [scene.image for scene in scenes], boxes, names) == []


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_are_turned_as_pillow_turns_them(orientation):
    image = landscape(0, (5, 3))
    image.getexif()[0x0112] = orientation
    assert np.array_equal(upright_pixels(image, orientation), ImageOps.exif_transpose(image))


def test_names_suggest_versions_and_neighbours():
    files = ["a_jpg.rf.1f.jpg", "b/a (2).png", "v_10.jpg", "v_9.jpg", "v_11.jpg", "w_12.jpg", "v_12.jpg"]
    sizes = np.array([[9, 9]] * 6 + [[8, 8]])
    assert (hints.namesakes(files).tolist(), hints.neighbours(files, sizes).tolist()) == ([[0, 1]], [[3, 2], [2, 4]])


@pytest.mark.parametrize("seed", range(20))
def test_joined_groups_are_scipys_connected_components(seed):
    random = np.random.default_rng(seed)
    links = random.integers(60, size=(random.integers(1, 80), 2))
    _, component = connected_components(coo_array((np.ones(len(links)), links.T), (60, 60)), directed=False)
    in_two_steps = joined(joined(np.arange(60), links[::2]), links[1::2])
    assert in_two_steps.tolist() == np.unique(component, return_index=True)[1][component].tolist()
