from collections import Counter

import numpy as np
import pytest

from tests.support import coco, read_dataset, write
from unidist.training.sampling import Sampler, image_weights, rarity_weights, with_backgrounds


def test_class_aware_weights_count_images_not_boxes(tmp_path):
    pairs = [(1, 1), (1, 1), (2, 1), (3, 1), (3, 2)]
    write(tmp_path / "a.json", coco(["common", "rare"], [(*pair, (0, 0, 5, 5)) for pair in pairs], images=4))
    boxes = read_dataset(tmp_path, train={"annotations": "a.json"})[0].splits["train"].boxes
    assert image_weights(boxes, 4, class_aware=True) == pytest.approx([1 / 3, 1 / 3, 4 / 3, 0])
    assert image_weights(boxes, 4, class_aware=False).tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("backgrounds", "most", "share"), [(0, 0.25, 0), (1, 0.25, 1 / 7), (600, 0.25, 0.25), (600, 0.5, 0.5), (9, 0, 0)]
)
def test_backgrounds_are_drawn_like_other_images_up_to_a_share(backgrounds, most, share):
    of_others = [0.1, 0.2, 0.3, 0.4, 0.5, 1.5, 0]  # The last judges nothing.
    weights = with_backgrounds(np.array(of_others + [0] * backgrounds), np.arange(7 + backgrounds) >= 7, most)
    assert weights[:7].tolist() == of_others
    assert weights[7:].sum() / weights.sum() == pytest.approx(share)


@pytest.mark.parametrize(("counts", "expected"), [((160, 40), (5 / 6, 5 / 3)), ((10, 1), (1, 1)), ((4000, 0), (1, 8))])
def test_an_object_counts_by_the_root_of_its_labels_rarity_within_limits(tmp_path, counts, expected):
    boxes = [(1, label, (at, 0, 9, 9)) for label, count in enumerate(counts, 1) for at in range(count)]
    write(tmp_path / "a.json", coco(["car", "bus"], boxes, 1, 5000))
    objects = read_dataset(tmp_path, train={"annotations": "a.json"})[0].splits["train"].boxes
    assert rarity_weights(objects, 2) == pytest.approx(expected)


def test_data_sets_are_drawn_evenly_and_images_by_weight():
    sampler, random = Sampler([np.array([0, 1, 0, 3.0]), np.ones(1000)], [2, 2]), np.random.default_rng(0)
    draws = Counter(sampler.draw(random) for _ in range(20_000))
    shares = {image: count / 20_000 for (dataset, image), count in draws.items() if dataset == 0}
    assert shares == pytest.approx({1: 1 / 8, 3: 3 / 8}, abs=0.01)


def test_data_sets_are_drawn_by_their_shares():
    sampler, random = Sampler([np.ones(5)] * 3, [1, 0.5, 2.5]), np.random.default_rng(0)
    draws = np.bincount([sampler.draw(random)[0] for _ in range(5000)]) / 5000
    assert draws == pytest.approx([0.25, 0.125, 0.625], abs=0.02)
