import numpy as np
import pytest

from tests import oracles
from tests.support import coco, random_scene, read_dataset, write
from unidist.data.results.files import read_results
from unidist.scoring.kernels import against_all_labels, average_precision, match, rank, survives_nms
from unidist.scoring.scores import score
from unidist.scoring.truth import index_truth
from unidist.storage import locate

NAMES = ["a", "b", "c", "no boxes"]


def load(folder, truth, results):
    write(folder / "truth.json", truth)
    dataset, _ = read_dataset(folder, val={"annotations": "truth.json"})
    annotations = dataset.splits["val"]
    detections = read_results(locate(write(folder / "results.json", results)), annotations, dataset.classes)
    return annotations, detections.take(rank(detections.image, detections.score))


def both_kernels(annotations, found):
    truth = index_truth(annotations)
    one_by_one = [
        average_precision(match(truth, label, found.image, found.xywh, 0.5), positives)
        for label, positives in enumerate(truth.positives)
    ]
    at_once = against_all_labels(truth, found.image, found.xywh, 0.5, 0)[0]
    np.testing.assert_array_equal(one_by_one, at_once)
    return at_once


@pytest.mark.parametrize("seed", range(40))
def test_ap_with_crowds_and_ties(tmp_path, seed):
    boxes, results = random_scene(np.random.default_rng(seed), classes=3, images=5)
    truth = coco(NAMES, boxes, images=6)
    annotations, found = load(tmp_path, truth, results)
    expected = [oracles.ap50(truth, results, category) for category in range(1, 5)]
    np.testing.assert_allclose(both_kernels(annotations, found), expected, atol=1e-12)

    table, scores = oracles.coco_precisions(truth, results, cap=100), score(annotations, found)
    per_class = np.array([(figures["AP"], figures["AP50"]) for figures in scores["classes"].values()], float)
    np.testing.assert_allclose(per_class, np.stack([table.mean(axis=0), table[0]], axis=1), atol=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_a_federated_set_counts_only_verified_images(tmp_path, seed):
    random = np.random.default_rng(seed)
    boxes, results = random_scene(random, classes=3, images=8)
    truth = coco(NAMES[:3], boxes, images=8)
    for image in truth["images"]:
        image["neg_category_ids"] = [category for category in (1, 2, 3) if random.random() < 0.3]
    verified = {box[:2] for box in boxes} | {(i["id"], k) for i in truth["images"] for k in i["neg_category_ids"]}
    expected = [oracles.ap50(truth, [r for r in results if (r["image_id"], k) in verified], k) for k in (1, 2, 3)]
    np.testing.assert_allclose(both_kernels(*load(tmp_path, truth, results)), expected, atol=1e-12)


def test_a_miss_is_free_where_a_class_is_not_drawn_exhaustively(tmp_path):
    truth = coco(["a"], [(1, 1, (0, 0, 9, 9)), (2, 1, (0, 0, 9, 9))], images=2)
    truth["images"][0]["not_exhaustive_category_ids"] = [1]
    ranked = [(1, 50), (1, 0), (2, 50), (2, 0)]  # a free miss, a hit, a miss, a hit
    results = [
        {"image_id": i, "category_id": 1, "bbox": [offset, offset, 9, 9], "score": -k}
        for k, (i, offset) in enumerate(ranked)
    ]
    assert both_kernels(*load(tmp_path, truth, results)) == pytest.approx((51 + 50 * 2 / 3) / 101)


@pytest.mark.parametrize("seed", range(10))
def test_nms(tmp_path, seed):
    boxes, results = random_scene(np.random.default_rng(seed), classes=1, images=3)
    _, found = load(tmp_path, coco(["a"], boxes, images=3), results)
    kept = found.take(np.flatnonzero(survives_nms(found.image, found.xywh, 0.5)))
    expected = [(result["image_id"] - 1, result["bbox"]) for result in oracles.nms(results)]
    assert sorted(zip(kept.image.tolist(), kept.xywh.tolist(), strict=True)) == sorted(expected)


def test_an_ignored_box_excuses_one_detection(tmp_path):
    truth = coco(["a"], [(1, 1, (0, 0, 9, 9)), (1, 1, (50, 50, 9, 9))])
    truth["annotations"][0]["ignore"], truth["images"][0]["neg_category_ids"] = 1, []  # LVIS heeds the flag.
    easy, hard = (
        {"image_id": 1, "category_id": 1, "bbox": [offset, offset, 9, 9], "score": 1 - offset / 99}
        for offset in (50, 0)
    )
    assert both_kernels(*load(tmp_path, truth, [hard, easy])) == [1]
    assert both_kernels(*load(tmp_path, truth, [hard, hard, easy])) == [0.5]


@pytest.mark.parametrize(("misses", "expected"), [(99, 0.01), (100, 0)])
def test_coco_scores_see_100_detections_of_a_class_in_an_image(tmp_path, misses, expected):
    hit = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 0.1}
    results = [hit] + [hit | {"bbox": [50, 50, 9, 9], "score": 0.9}] * misses
    assert score(*load(tmp_path, coco(["a"], [(1, 1, hit["bbox"])]), results))["AP"] == pytest.approx(expected)


def test_no_detections_score_zero(tmp_path):
    assert score(*load(tmp_path, coco(["a"], [(1, 1, (0, 0, 9, 9))]), []))["AP"] == 0
