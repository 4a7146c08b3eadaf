"""Merge costs on masks, from result files."""

import csv

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from tests import oracles
from tests.support import coco, write


def half(xywh, upper):
    """One of the two triangles of a box."""
    x, y, width, height = xywh
    return [[x, y, x + width, y + height, *((x + width, y) if upper else (x, y + height))]]


@pytest.mark.parametrize("seed", range(5))
def test_the_cost_on_masks_equals_pycocotools(cli, tmp_path, seed):
    random, truths, results, datasets = np.random.default_rng(seed), {}, {}, {}
    for name in "ab":
        boxes = [(image, 1, [x, x, 20, 20], random.random() < 0.1) for image in range(1, 9) for x in (5, 35, 65)]
        truths[name] = coco(["thing"], boxes, images=8)
        for record in truths[name]["annotations"]:
            record["segmentation"] = half(record["bbox"], upper=True)
        for head in "ab":
            results[head, name] = []
            for image, _, xywh, _ in boxes:  # Every box is right, and some masks are the wrong half.
                (packed,) = coco_mask.frPyObjects(half(xywh, random.random() < 0.9), 100, 100)
                mask = packed | {"counts": packed["counts"].decode()}
                found = {"image_id": image, "category_id": 1, "score": random.random(), "segmentation": mask}
                results[head, name].append(found | {"bbox": xywh})
            # Boxes are optional.
            write(
                tmp_path / f"{head}{name}.json",
                [result | ({"bbox": None} if seed % 2 else {}) for result in results[head, name]],
            )
        write(tmp_path / f"{name}.json", truths[name])
        datasets[name] = {
            "val": {"annotations": f"{name}.json"},
            "predictions": {head: f"{head}{name}.json" for head in "ab"},
        }
    config = write(tmp_path / "c.yaml", {"output": "out", "datasets": datasets, "unify": {"tau": 1, "actors": 0}})

    def cost(*overrides):
        assert cli("unify", config, *overrides).code == 0
        with (tmp_path / "out/merge_costs.csv").open() as table:
            return float(next(csv.DictReader(table))["cost"])

    def ap(name, heads):
        pooled = oracles.nms([result for head in heads for result in results[head, name]])
        return oracles.coco_precisions(truths[name], pooled, [0.5], kind="segm")[0, 0]

    expected = sum(ap(name, name) - ap(name, "ab") for name in "ab")
    assert abs(expected) > 1e-3
    assert cost("unify.masks=true") == pytest.approx(expected, abs=1e-9)
    assert seed % 2 or cost() == 0
