import numpy as np
import pytest

from unidist.scoring.thresholds import Judged, best_threshold, class_thresholds


def f1(parts, threshold):
    kept = np.concatenate([part.is_hit[part.scores > threshold] for part in parts])
    return 2 * kept.sum() / (len(kept) + sum(part.positives for part in parts))


@pytest.mark.parametrize("seed", range(20))
def test_no_threshold_has_a_better_f1(seed):
    random = np.random.default_rng(seed)
    scores = random.integers(1, 20, (2, 30)) / 20  # with ties
    parts = [Judged(row, random.random(30) < row, 30) for row in scores]
    assert f1(parts, best_threshold(parts)) == max(f1(parts, threshold) for threshold in np.linspace(0.01, 1, 100))


def test_a_class_with_few_boxes_gets_the_common_threshold():
    common = Judged(np.array([0.9] * 10 + [0.7] * 30), np.arange(40) < 10, 10)
    rare = Judged(np.array([0.2]), np.array([True]), 1)
    assert class_thresholds([(0, common), (1, rare)], 3) == pytest.approx([0.8] * 3)
    assert class_thresholds([(1, rare)], 2) == [0.5, 0.5]
