import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

from tests.support import coco, read_dataset, write
from tests.uml.planted import drawing
from unidist.errors import InputError
from unidist.storage import locate
from unidist.uml.examples.crops import draw_boxes, list_images
from unidist.uml.examples.embedding import Backbone, embed, full_name
from unidist.uml.examples.feature_files import read_features

FEATURES = np.array([[1, 0, 2], [0, 3, 0]])


def save(file, **arrays):
    savemat(file, arrays) if file.suffix == ".mat" else np.savez(file, **arrays)
    return locate(file)


@pytest.mark.parametrize(
    ("name", "arrays", "classes", "domains"),
    [
        ("a.npz", {"X": FEATURES, "y": [7, 8]}, ["7", "8"], ["a", "a"]),
        ("a.npz", {"features": FEATURES[..., None, None], "Labels": [b"ox", b"bee"]}, ["ox", "bee"], ["a", "a"]),
        ("a.npz", {"x": FEATURES, "y": [1, 2], "domains": ["u", "v"], "note": [None]}, ["1", "2"], ["u", "v"]),
        ("a.mat", {"fts": sparse.csc_array(FEATURES * 1.0), "labels": [[1.0], [2.0]]}, ["1", "2"], ["a", "a"]),
        ("a.mat", {"X": FEATURES, "y": ["ox", "bee"]}, ["ox", "bee"], ["a", "a"]),
        ("a.mat", {"X": FEATURES, "y": np.array(["ox", "bee"], object)}, ["ox", "bee"], ["a", "a"]),
    ],
)
def test_features_as_numpy_and_matlab_save_them(tmp_path, name, arrays, classes, domains):
    found = read_features(save(tmp_path / name, **arrays))
    assert (found.features == FEATURES).all()
    assert (found.classes.tolist(), found.domains.tolist()) == (classes, domains)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": FEATURES, "y": [1, 2]}, "no array called X .* it has data, y"),
        ({"X": FEATURES.T, "y": [1, 2]}, "3 rows of features"),
        ({"X": FEATURES, "y": np.eye(2)}, r"shape is \(2, 2\)"),
        ({"X": FEATURES * [[1], [np.nan]], "y": [1, 2]}, "row 1 .* NaN"),
        ({"X": FEATURES, "y": [np.nan, 2]}, "row 0 .* class is missing"),
        ({"X": FEATURES, "y": np.array(["a", 1], object)}, "y: cannot be read"),
        ({"X": ["a", "b"], "y": [1, 2]}, "should be numbers"),
    ],
)
def test_bad_features_are_refused_with_file_and_cause(tmp_path, arrays, message):
    with pytest.raises(InputError, match=f"bad.npz.*{message}"):
        read_features(save(tmp_path / "bad.npz", **arrays))


@pytest.mark.parametrize("name", ["cut.npz", "cut.mat"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    file = save(tmp_path / name, X=np.ones((50, 50)), y=np.arange(50))
    file.write(file.read()[:300])
    with pytest.raises(InputError, match=f"{name}: this is not a whole"):
        read_features(file)


def test_files_of_different_widths_are_refused(tmp_path):
    save(tmp_path / "a.npz", X=FEATURES, y=[1, 2])
    save(tmp_path / "b.npz", X=FEATURES[:, :2], y=[1, 2])
    with pytest.raises(InputError, match=r"b\.npz: an example has 2 features here, and 3 in a\.npz"):
        read_features(locate(tmp_path))


def test_the_surf_features_have_their_known_sizes(real_data):
    found = read_features(locate(real_data / "office-caltech10-surf"))
    assert np.unique(found.domains, return_counts=True)[1].tolist() == [958, 1123, 157, 295]
    assert (found.features.shape[1], len(set(found.classes))) == (800, 10)


def test_folders_name_domains_and_classes(tmp_path, caplog):
    for name in (
        "day/tv%2Fset/deep/1.JPG",
        "day/cafe\u0301/2.png",
        "day/cat/._3.jpg",
        "day/cat/4.pdf",
        "day/5%abv/5.png",
        "README.txt",
    ):
        write(tmp_path / name, b"x")
    found = list_images(locate(tmp_path), ("domain", "class"))
    assert [(crop.domain, crop.label) for crop in found] == [("day", "5%abv"), ("day", "caf\u00e9"), ("day", "tv/set")]
    assert "1 files are left out" in caplog.text

    write(tmp_path / "day" / "stray.jpg", b"x")
    with pytest.raises(InputError, match=r"stray\.jpg: .* domain/class/image"):
        list_images(locate(tmp_path), ("domain", "class"))


def test_boxes_come_one_from_an_image_and_rare_classes_choose_first(tmp_path):
    common = [(image, 1, (10 * step, 0, 9, 9)) for image in range(1, 7) for step in range(3)]
    rare = [(1, 2, (80, 80, 30, 30)), (2, 2, (5, 5, 20, 20)), (3, 2, (5, 5, 2, 20)), (4, 2, (5, 5, 20, 20), True)]
    write(tmp_path / "boxes.json", coco(["common", "rare"], common + rare, images=6, size=96))
    for image in range(1, 7):
        drawing(image).save(tmp_path / f"{image}.png")
    annotations = read_dataset(tmp_path, train={"annotations": "boxes.json"})[0].splits["train"]

    crops = draw_boxes(annotations, {0: ("common", 3), 1: ("rare", 3)}, "set")

    assert len({crop.file for crop in crops}) == len(crops) == 5
    sizes = {crop.file.name: crop.load().size for crop in crops if crop.label == "rare"}
    assert sizes == {"1.png": (16, 16), "2.png": (20, 20)}


def test_an_image_that_cannot_be_decoded_is_flagged_and_the_rest_keep_their_features(
    folder_of_images, backbone, caplog
):
    network = Backbone("test_resnet", locate(backbone["weights"]), 32)
    crops = list_images(locate(folder_of_images))[:3]
    whole = embed(network, crops)
    crops[1].file.write(b"not an image")

    found = embed(network, crops)

    assert found["decoded"].tolist() == [True, False, True]
    assert found["features"] == pytest.approx(whole["features"][[0, 2]], abs=1e-5)
    assert crops[1].file.name in caplog.text


def test_backbones_are_pinned_or_refused_by_name(folder_of_images, backbone):
    assert full_name("resnet18") == "resnet18.a1_in1k"
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        full_name("resnet_18")
    with pytest.raises(InputError, match=r"weights\.safetensors: these are not"):
        embed(Backbone("resnet18", locate(backbone["weights"]), 32), list_images(locate(folder_of_images)))
