import struct
import subprocess
import sys
import zlib
from hashlib import sha256

import numpy as np
import pytest
from PIL import Image

from tests.support import coco, kinds, read_dataset, write
from tests.uml.planted import drawing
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
