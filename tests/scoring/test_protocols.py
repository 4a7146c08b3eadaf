"""`unidist score`, held to pycocotools, to hotcoco, and to cases worked from the official rules."""

import contextlib
import io
import json

import hotcoco
import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support import coco, random_scene, write

TWELVE = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")


@pytest.fixture
def score(cli):
    def run(*arguments):
        outcome = cli("score", *arguments, "--json")
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out)

    return run


def triangle(x, y, width, height):
    return [[x, y, x + width, y, x + width, y + height, x + width / 4, y + height]]


def scene(folder, seed, *, crowds=True, result_boxes=True):
    """Objects of all three sizes, some exactly on a border, with masks. Returns the truth, and both files."""
    boxes, results = random_scene(np.random.default_rng(seed), classes=3, images=5)
    boxes = [(image, label, [16 * side for side in xywh], crowd and crowds) for image, label, xywh, crowd in boxes]
    truth = coco(["a", "b", "c", "no boxes"], boxes, images=6, size=330)
    for record in truth["annotations"]:
        record["segmentation"] = triangle(*record["bbox"])
        record["area"] *= 0.875 if record["id"] % 2 else 1
    for result in results:
        result["bbox"] = [16 * side for side in result["bbox"]]
        (packed,) = coco_mask.frPyObjects(triangle(*result["bbox"]), 330, 330)
        result["segmentation"] = packed | {"counts": packed["counts"].decode()}
        result_boxes or result.pop("bbox")
    return truth, write(folder / "truth.json", truth), write(folder / "results.json", results)


def pycocotools_figures(truth, results, kind, cap=100):
    with contextlib.redirect_stdout(io.StringIO()):
        annotations = COCO(truth)
        evaluation = COCOeval(annotations, annotations.loadRes(str(results)), kind)
        evaluation.params.maxDets[-1] = cap
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return [None if value < 0 else pytest.approx(value, abs=1e-9) for value in evaluation.stats]


@pytest.mark.parametrize("kind", ["bbox", "segm"])
@pytest.mark.parametrize("seed", range(25))
def test_cocos_twelve_figures(score, tmp_path, seed, kind):
    _, *files = scene(tmp_path, seed, result_boxes=kind == "bbox" or seed % 2)
    found = score(*files, *(["--masks"] if kind == "segm" else []))
    assert [found[name] for name in TWELVE] == pycocotools_figures(*files, kind)


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_cocos_published_figures(score, real_data, kind):
    folder = real_data / "scoring/coco-val2014-100"
    files = folder / "instances_val2014_100.json", folder / f"instances_val2014_fake{kind}100_results.json"
    lines = (folder / "val2014_fake_eval_res.txt").read_text().partition(f"type={kind}")[2].splitlines()[3:15]
    found = score(*files, *(["--masks"] if kind == "segm" else []))
    assert [f"{found[name]:.3f}" for name in TWELVE] == [line[-5:] for line in lines]
    assert [found[name] for name in TWELVE] == pycocotools_figures(*files, kind)


def hotcoco_figures(truth, results, kind, **style):
    annotations = hotcoco.COCO(str(truth))
    evaluation = hotcoco.COCOeval(annotations, annotations.load_res(str(results)), kind, **style)
    evaluation.run()
    return {
        name.replace("@300", "300" if name == "AR@300" else ""): value
        for name, value in evaluation.get_results().items()
    }


@pytest.mark.parametrize("kind", ["bbox", "segm"])
@pytest.mark.parametrize("seed", range(15))
def test_lvis_figures(score, tmp_path, seed, kind):
    truth, *files = scene(tmp_path, seed, crowds=False)
    random = np.random.default_rng(seed)
    for image in truth["images"]:
        present = {box["category_id"] for box in truth["annotations"] if box["image_id"] == image["id"]}
        listed = {category for category in range(1, 5) if random.random() < 0.4}
        image |= {"neg_category_ids": sorted(listed - present), "not_exhaustive_category_ids": sorted(listed & present)}
    for category, frequency in zip(truth["categories"], "rcff", strict=True):
        category["frequency"] = frequency
    write(files[0], truth)

    found = score(*files, *(["--masks"] if kind == "segm" else []))

    expected = hotcoco_figures(*files, kind, lvis_style=True)
    assert len(expected) == 13
    assert {name: -1 if found[name] is None else found[name] for name in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("others", "expected"), [(299, 1), (300, 0)])
def test_lvis_sees_300_detections_of_an_image_whatever_their_class(score, tmp_path, others, expected):
    truth = write(tmp_path / "truth.json", coco(["a", "b"], [(1, 1, (0, 0, 9, 9))]))
    hit = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 0.1}
    results = write(tmp_path / "results.json", [hit] + [hit | {"category_id": 2, "score": 0.9}] * others)
    assert score(truth, results, "--protocol", "lvis")["AP"] == expected


def open_images(folder, boxes, detections, labels=()):
    """Boxes span the image's height, and are given by their left and right in tenths. Detections come best first."""
    rows = [
        f"{image},{name},{left / 10},{right / 10},0,1,{int(any(group))}" for image, name, left, right, *group in boxes
    ]
    write(folder / "val-bbox.csv", "\n".join(["ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf", *rows]))
    write(folder / "val-imagelabels.csv", "\n".join(["ImageID,LabelName,Confidence", *labels]))
    strings = {}
    for place, (image, name, left, right) in enumerate(detections):
        strings.setdefault(image, []).append(f"{name} {1 - place / 100} {left / 10} 0 {right / 10} 1")
    lines = (f"{image},{' '.join(parts)}" for image, parts in strings.items())
    return folder / "val-bbox.csv", write(folder / "results.csv", "\n".join(["ImageID,PredictionString", *lines, "x,"]))


@pytest.mark.parametrize(
    ("boxes", "detections", "labels", "expected"),
    [
        # Hit, miss, hit: the whole envelope, not 101 points.
        (
            [("x", "cat", 0, 2), ("x", "cat", 4, 6)],
            [("x", "cat", 0, 2), ("x", "cat", 8, 9), ("x", "cat", 4, 6)],
            [],
            5 / 6,
        ),
        # The second detection's best box is taken, and it does not try the next, as it would in COCO.
        ([("x", "cat", 0, 6), ("x", "cat", 1, 7)], [("x", "cat", 0, 6), ("x", "cat", 0, 6)], [], 0.5),
        # A group is one object: its first detection hits, the second is ignored, and one mostly outside misses.
        (
            [("x", "cat", 0, 5, True), ("x", "cat", 8, 10)],
            [("x", "cat", 0, 1), ("x", "cat", 2, 3), ("x", "cat", 4, 7), ("x", "cat", 8, 10)],
            [],
            5 / 6,
        ),
        # A repeat on a single object falls to the group around it.
        ([("x", "cat", 0, 9, True), ("x", "cat", 1, 2)], [("x", "cat", 1, 2), ("x", "cat", 1, 2)], [], 1),
        # A miss counts only where the class was verified.
        ([("x", "cat", 0, 2), ("y", "dog", 0, 2)], [("y", "cat", 5, 6), ("x", "cat", 0, 2)], [], 1),
        ([("x", "cat", 0, 2)], [("y", "cat", 5, 6), ("x", "cat", 0, 2)], ["y,cat,0"], 0.5),
    ],
)
def test_open_images_rules(score, tmp_path, boxes, detections, labels, expected):
    found = score(*open_images(tmp_path, boxes, detections, labels))
    assert found["classes"]["cat"]["AP"] == pytest.approx(expected)
    assert (found["AP"], found["AP75"]) == (found["AP50"], None)


def test_open_images_hierarchy_carries_boxes_up_and_absence_down(score, tmp_path):
    boxes = [("x", "cat", 0, 2), ("y", "cat", 5, 7)]
    detections = [("none", "cat", 0, 2), ("no cat", "pet", 0, 2), ("x", "cat", 0, 2), ("x", "pet", 0, 2)]
    files = open_images(tmp_path, boxes, detections, ["none,pet,0", "no cat,cat,0"])
    tree = write(
        tmp_path / "tree.json",
        {"LabelName": "entity", "Subcategory": [{"LabelName": "pet", "Subcategory": [{"LabelName": "cat"}]}]},
    )
    found = score(*files, "--hierarchy", tree)["classes"]
    assert found == {"cat": {"AP": 0.25, "AP50": 0.25, "boxes": 2}, "pet": {"AP": 0.5, "AP50": 0.5, "boxes": 2}}


def test_cocos_rules_know_neither_verified_images_nor_empty_boxes(score, tmp_path):
    truth, *files = scene(tmp_path, 1)
    truth["images"][0]["neg_category_ids"] = []
    truth["annotations"][0] |= {"bbox": [5, 5, 0, 9], "area": 0, "iscrowd": 0}
    found = score(write(files[0], truth), files[1], "--protocol", "coco")
    assert [found[name] for name in TWELVE] == pycocotools_figures(*files, "bbox")


@pytest.mark.parametrize("protocol", ["coco", "lvis", "openimages"])
@pytest.mark.parametrize("options", [[], ["--masks"]])
def test_no_detections_score_zero(score, tmp_path, protocol, options):
    _, truth, results = scene(tmp_path, 0)
    assert score(truth, write(results, []), "--protocol", protocol, *options)["AP"] == 0


def crowded(folder, objects):
    """An image with so many objects of one class, and a perfect detector's results."""
    boxes = [(1, 1, (k % 30 * 10, k // 30 * 10, 9, 9)) for k in range(objects)]
    results = [{"image_id": 1, "category_id": 1, "bbox": box, "score": 0.9} for _, _, box in boxes]
    return write(folder / "truth.json", coco(["a"], boxes, size=330)), results


@pytest.mark.parametrize("objects", [100, 101, 700])
def test_a_perfect_detector_has_an_ap_of_1_in_a_crowd(score, tmp_path, objects):
    truth, results = crowded(tmp_path, objects)
    found = score(truth, write(tmp_path / "results.json", results))
    assert (found["AP"], found["AR100"]) == (1, pytest.approx(100 / objects))


def test_in_a_crowd_the_figures_are_pycocotools_with_a_higher_cap_unless_coco_is_named(score, tmp_path):
    truth, results = crowded(tmp_path, 120)
    random = np.random.default_rng(0)
    noisy = [
        each | {"bbox": (each["bbox"] + random.uniform(0, 2, 4)).tolist(), "score": random.random()}
        for each in results * 4
    ]
    files = truth, write(tmp_path / "results.json", noisy)
    found, official = score(*files), score(*files, "--protocol", "coco")
    assert [official[name] for name in TWELVE] == pycocotools_figures(*files, "bbox")
    names = [name.replace("100", "360") for name in TWELVE]
    # pycocotools gives the first figure only for a cap of 100.
    assert [found[name] for name in names[1:]] == pycocotools_figures(*files, "bbox", cap=360)[1:]


def test_more_objects_than_a_named_protocol_counts_get_a_warning(cli, tmp_path):
    truth = write(tmp_path / "truth.json", coco(["a"], [(2, 1, (0, 0, 9, 9))] * 101, images=2))
    outcome = cli("score", truth, write(tmp_path / "results.json", []), "--protocol", "coco")
    assert "1 images, such as 2, have more objects of one class than the 100" in outcome.err
    assert "0.000" in outcome.out


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"image_id": 99}, [], "results.json, result 0: image_id 99 is not in"),
        ({"category_id": "cat"}, ["--masks"], "result 0: category_id cat is not a class"),
        ({"segmentation": {"size": [5, 5], "counts": "i0"}}, ["--masks"], "the mask is 5x5, and the image 330x330"),
        ({"segmentation": {"size": [330, 330], "counts": "i0~"}}, ["--masks"], "result 0: the mask's run lengths"),
        ({"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, ["--masks"], "far beyond the image"),
        ({"segmentation": [[9, 9, float("nan"), 0, 5, 5]]}, ["--masks"], "a polygon is not finite"),
    ],
)
def test_a_bad_result_is_refused_with_its_place(cli, tmp_path, change, options, message):
    _, truth, results = scene(tmp_path, 0)
    outcome = cli("score", truth, write(results, [json.loads(results.read_text())[0] | change]), *options)
    assert outcome.code == 2
    assert message in outcome.err


def test_masks_cannot_be_scored_on_boxes(cli, tmp_path):
    truth = write(tmp_path / "truth.json", coco(["a"], [(1, 1, (0, 0, 9, 9))]))
    assert "image 1, object 1: there is no mask" in cli("score", truth, write(tmp_path / "r.json", []), "--masks").err
