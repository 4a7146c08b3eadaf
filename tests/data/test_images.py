import json
import re
import struct
import subprocess
import sys
import zlib
from hashlib import sha256
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import coco, kinds, read_dataset, write
from tests.uml.planted import drawing, jpeg
from unidist.data.dataset import ReadOptions, read_datasets
from unidist.data.images.decoding import load_image
from unidist.data.settings import DatasetConfig
from unidist.storage import locate


def one_image(folder, name, size=(96, 96)):
    content = coco(["cat"], [(1, 1, (0, 0, 5, 5))])
    content["images"][0] |= {"file_name": name, "width": size[0], "height": size[1]}
    return read_dataset(folder, val={"annotations": str(write(folder / "a.json", content))})


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.jpg", Image.new("L", (96, 96), 100)),
        ("alpha.png", Image.new("RGBA", (96, 96), (100, 100, 100, 7))),
        ("palette.png", Image.new("L", (96, 96), 100).convert("P")),
        ("print.jpg", Image.new("RGB", (96, 96), (100, 100, 100)).convert("CMYK")),
        ("deep.png", Image.new("I;16", (96, 96), 100 * 257)),
        ("twelve.png", Image.new("I;16", (96, 96), 100 * 16)),
        ("eight.png", Image.new("I;16", (96, 96), 100)),
        ("deep.tif", Image.new("I", (96, 96), 100 * 257)),
        ("float.tif", Image.new("F", (96, 96), 100.2 / 255)),
    ],
)
def test_every_kind_of_pixel_comes_out_as_the_same_grey(tmp_path, name, image):
    image.save(tmp_path / name)
    dataset, problems = one_image(tmp_path, name)
    pixels = np.asarray(load_image(*dataset.splits["val"].image_file(0)))
    assert (problems, pixels.shape, np.unique(pixels).tolist()) == ([], (96, 96, 3), [100])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_an_image_that_is_cut_short_is_found(tmp_path, name):
    drawing(0).resize((400, 400)).save(tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    write(tmp_path / name, whole[: len(whole) * 4 // 5])
    assert kinds(one_image(tmp_path, name, (400, 400))[1]) == [("warning", "undecodable-image")]


@pytest.mark.parametrize(("stated", "said"), [((40, 96), "fit it upright"), ((96, 40), "used unturned")])
def test_a_turned_image_is_used_as_it_was_annotated(tmp_path, stated, said):
    exif = Image.Exif()
    exif[0x0112] = 6
    drawing(0).resize((96, 40)).save(tmp_path / "a.jpg", exif=exif)
    dataset, (problem,) = one_image(tmp_path, "a.jpg", stated)
    assert (said in problem.message, load_image(*dataset.splits["val"].image_file(0)).size) == (True, stated)


def test_an_image_of_too_many_pixels_is_refused_by_its_header(tmp_path):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 60_000, 60_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    write(tmp_path / "a.png", bytes(data))
    _, (problem,) = one_image(tmp_path, "a.png", (0, 0))
    assert (problem.severity, "more than 178,956,970 pixels" in problem.message) == ("error", True)


def test_missing_images_can_be_skipped_with_their_boxes(tmp_path):
    write(tmp_path / "a.json", coco(["cat"], [(image, 1, (image, 0, 5, 5)) for image in (1, 2, 3)], images=3, size=96))
    drawing(0).save(tmp_path / "3.png")
    dataset, problems = read_dataset(tmp_path, val={"annotations": "a.json"}, skip_missing=True)
    boxes = dataset.splits["val"].boxes
    assert kinds(problems) == [("warning", "missing-image")] * 2
    assert (boxes.image.tolist(), boxes.xywh[:, 0].tolist()) == ([0], [3])


def test_importing_leaves_pillows_warnings_alone():
    program = "import warnings, unidist.data.images.decoding; print(warnings.filters)"
    filters = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "DecompressionBomb" not in filters


def test_an_image_is_known_by_its_content(tmp_path):
    content = coco(["cat"], [], images=2, size=8)
    content["images"][1]["file_name"] = "2.bmp"  # The first is missing.
    write(tmp_path / "a.json", content)
    settings = {"val": {"annotations": "a.json"}, "skip_missing": True}
    config = DatasetConfig.model_validate(settings, context=locate(tmp_path))
    digests = []
    for colour in ("red", "blue", "red"):
        Image.new("RGB", (8, 8), colour).save(tmp_path / "2.bmp")
        (dataset,), _ = read_datasets({"set": config}, ReadOptions())
        split = dataset.splits["val"]
        assert split.images.checksum.to_pylist() == [sha256((tmp_path / "2.bmp").read_bytes()).hexdigest()]
        digests.append(split.images_digest())
    assert digests[0] == digests[2] != digests[1]


@pytest.fixture
def leaky(tmp_path):
    """a's validation image is twice in its training split, and once in b's; the two also share a training image."""
    changed = drawing(0)
    changed.paste((255, 255, 255), (40, 40, 48, 48))
    blank = Image.new("RGB", (96, 96))
    turned, exif = drawing(0).transpose(Image.Transpose.ROTATE_90), Image.Exif()
    exif[0x0112] = 6
    splits = {
        "a/train": [jpeg(drawing(0), 300), jpeg(drawing(0), 64), jpeg(changed), jpeg(drawing(1)), jpeg(blank)],
        "a/val": [jpeg(drawing(0)), jpeg(drawing(2)), jpeg(blank)],
        "b/train": [jpeg(drawing(1), 200), jpeg(drawing(3)), b""],
    }
    for split, files in splits.items():
        write(tmp_path / split / "boxes.json", coco(["cat"], [(1, 1, (0, 0, 5, 5))], images=len(files), size=0))
        for number, data in enumerate(files, start=1):
            write(tmp_path / split / f"{number}.png", data)
    turned.save(tmp_path / "b/train/3.png", exif=exif)
    datasets = {
        "a": {"train": {"annotations": "a/train"}, "val": {"annotations": "a/val"}},
        "b": {"train": {"annotations": "b/train"}},
    }
    return write(tmp_path / "c.yaml", {"datasets": datasets})


def duplicates(cli, config, *overrides):
    report = json.loads(cli("check", config, *overrides, "--json").out)
    found = [problem for problem in report["problems"] if problem["kind"] == "duplicate-image"]
    files = [problem["file"].removeprefix(f"{config.parent}/") for problem in found]
    return report["datasets"], files, [problem["message"] for problem in found]


def test_copies_are_found_across_splits_and_data_sets_but_not_near_frames_or_blanks(cli, leaky):
    datasets, files, messages = duplicates(cli, leaky)
    assert files == ["a/train/1.png", "a/train/2.png", "a/train/4.png", "a/val/1.png", "a/val/1.png"]
    assert "of a train is also in b train, as 1.png." in messages[2]
    assert "also in b train, as 3.png. `duplicates: drop`" in messages[4]
    assert datasets["a"]["train"]["images"] == 5


def test_copies_of_what_is_scored_can_be_dropped_from_training(cli, leaky):
    datasets, files, messages = duplicates(cli, leaky, "duplicates=drop")
    dropped = [file for file, message in zip(files, messages, strict=True) if "is dropped" in message]
    assert dropped == ["a/train/1.png", "a/train/2.png", "b/train/3.png"]
    assert datasets["a"] == {"train": {"images": 3, "boxes": {"cat": 0}}, "val": {"images": 3, "boxes": {"cat": 1}}}


def found_copies(folder, train, val):
    for split, images in (("train", train), ("val", val)):
        write(folder / split / "boxes.json", coco(["cat"], [], images=len(images), size=0))
        for number, image in enumerate(images, start=1):
            image.save(folder / split / f"{number}.png", "JPEG", quality=85)
    _, problems = read_dataset(folder, train={"annotations": "train"}, val={"annotations": "val"})
    return [(Path(problem.file).stem, re.findall(r"as (\d+)", problem.message)[0]) for problem in problems]


def test_roughly_resized_mirrored_and_turned_copies_of_real_photos_and_smears_are_found(real_data, tmp_path):
    folders = ("formats/voc100/images", "cells/bccd/JPEGImages")
    originals = [load_image(locate(file)) for folder in folders for file in sorted((real_data / folder).iterdir())[:10]]
    changes = zip(originals, cycle(Image.Transpose), cycle([Image.Resampling.NEAREST, Image.Resampling.BILINEAR]))
    copies = [image.resize((224, 224), resampling).transpose(turn) for image, turn, resampling in changes]
    assert found_copies(tmp_path, originals, copies) == [(str(number), str(number)) for number in range(1, 21)]


def test_frames_that_differ_in_a_small_thing_are_no_copies(tmp_path):
    frames = [drawing(0).resize((1280, 720)) for _ in range(6)]
    for number, frame in enumerate(frames):
        frame.paste((0, 0, 0), (100 * number, 300, 100 * number + 10, 310))
    assert found_copies(tmp_path, frames[:3], frames[2:]) == [("1", "3")]
