"""A class that is labelled in only some images is scored only in those."""

import json
from dataclasses import replace

import numpy as np
import pytest

import unidist
from tests import oracles
from tests.scoring.test_against_pycocotools import NAMES, both_kernels, load
from tests.support import coco, random_scene, write
from unidist.data.table import Verified
from unidist.data.top_up import topped_up
from unidist.scoring.scores import score
from unidist.scoring.thresholds import best_threshold, judge

HERE, THERE = [0, 0, 9, 9], [50, 50, 9, 9]


def perfect(objects):
    """Results for all objects. The later ones, which lose their boxes in these tests, have the better scores."""
    return [
        {"image_id": image, "category_id": category, "bbox": xywh, "score": (row + 1) / len(objects)}
        for row, (image, category, xywh) in enumerate(objects)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_ap_is_that_of_pycocotools_on_the_images_with_a_box(tmp_path, seed):
    boxes, results = random_scene(np.random.default_rng(seed), classes=3, images=8)
    boxes = [(image, category, xywh, crowd and category != 2) for image, category, xywh, crowd in boxes]
    truth, drawn = coco(NAMES, boxes, images=8), {image for image, category, *_ in boxes if category == 2}
    annotations, found = load(tmp_path, truth, results)
    annotations = replace(annotations, partial=(1,))
    expected = [oracles.ap50(truth, [r for r in results if k != 2 or r["image_id"] in drawn], k) for k in range(1, 5)]
    np.testing.assert_allclose(both_kernels(annotations, found), expected, atol=1e-12)

    table = oracles.coco_precisions(truth, [r for r in results if r["category_id"] != 2 or r["image_id"] in drawn])
    per_class = np.array([own["AP"] for own in score(annotations, found)["classes"].values()], float)
    np.testing.assert_allclose(per_class, table.mean(axis=0), atol=1e-12)


@pytest.mark.parametrize("protocol", ["coco", "lvis", "openimages"])
def test_a_perfect_detector_scores_one(cli, tmp_path, protocol):
    objects = [(image, 1, HERE) for image in range(1, 9)]
    files = write(tmp_path / "t.json", coco(["a"], objects[:2], 8)), write(tmp_path / "r.json", perfect(objects))
    aps = [
        json.loads(cli("score", *files, "--json", "--protocol", protocol, *more).out)["AP"]
        for more in ([], ["--partial", "a"])
    ]
    assert aps == pytest.approx([0.25, 1])
    assert unidist.score(*files, protocol=protocol, partial=["a"])["AP"] == pytest.approx(1)
    assert "there is no label" in cli("score", *files, "--partial", "b").err


def test_a_parent_is_scored_only_where_its_partial_children_are_drawn(tmp_path):
    cars, buses = [(image, 1, HERE) for image in (1, 2, 3)], [(image, 2, THERE) for image in (1, 2, 3)]
    vehicles = [(image, 3, xywh) for image, _, xywh in buses + cars]
    truth = coco(["car", "bus", "vehicle"], buses + cars[:1], 3)

    def vehicle_ap(objects):
        annotations, found = load(tmp_path, truth, perfect(objects))
        return both_kernels(replace(annotations, ancestors=((2,), (2,), ()), partial=(0,)), found)[2]

    assert vehicle_ap(vehicles) == 1
    assert vehicle_ap([*vehicles, (1, 3, [20, 20, 9, 9])]) == pytest.approx(4 / 5)


def test_a_crowd_alone_does_not_make_an_image_count(tmp_path):
    truth = coco(["a"], [(1, 1, HERE), (2, 1, THERE, True)], 2)
    annotations, found = load(tmp_path, truth, perfect([(1, 1, HERE), (2, 1, HERE)]))
    assert both_kernels(replace(annotations, partial=(0,)), found) == [1]


def test_objects_without_a_box_do_not_move_the_threshold(tmp_path):
    objects = [(image, 1, HERE) for image in range(1, 41)]
    annotations, found = load(tmp_path, coco(["a"], objects[::4], 40), perfect(objects))
    (judged,) = judge(replace(annotations, partial=(0,)), found)
    assert (judged.is_hit.tolist(), best_threshold([judged]) < found.score.min()) == ([True] * 10, True)


def test_a_top_up_from_a_federated_split_keeps_a_class_partial(tmp_path):
    annotations, found = load(tmp_path, coco(["a"], [(1, 1, HERE)], 2), perfect([(1, 1, HERE), (2, 1, HERE)]))
    nothing = np.zeros(0, np.int32)
    federated = replace(annotations.of_images(nothing), verified=Verified(nothing, nothing, nothing))
    assert both_kernels(topped_up(replace(annotations, partial=(0,)), federated), found) == [1]


def test_stored_scores_are_not_used_once_a_class_is_partial(tmp_path):
    annotations, _ = load(tmp_path, coco(["a", "b"], [(1, 1, HERE)]), [])
    assert len({replace(annotations, partial=partial).scoring_digest() for partial in [(), (0,), (1,)]}) == 3
