"""mEAP, and the correspondences behind it."""

import numpy as np
import pytest

from tests import oracles
from tests.support import coco, random_results, random_scene, read_dataset, write
from unidist.data.labels import Label
from unidist.data.table import Detections
from unidist.errors import InputError
from unidist.labelspace.correspondence import correspond
from unidist.labelspace.space import LabelSpace, UnifiedClass
from unidist.scoring.expected import expected_scores
from unidist.storage import locate

MEMBERS = {
    "cow": ["Cow", "cattle"],
    "tv": ["TV"],
    "lamp": ["traffic light"],
    "bulb": ["light_bulb"],
    "carrot": ["carrot"],
}
MEMBERS |= {"truck a": ["truck"], "truck b": ["Truck"], "sports car": ["sports car"]}
SPACE = LabelSpace(
    tuple(
        UnifiedClass(name, tuple(Label(dataset, name, member) for dataset, member in zip("ab", members, strict=False)))
        for name, members in MEMBERS.items()
    )
)


def matched(names, vectors=None, **chosen):
    found = correspond([Label("new", name, name) for name in names], SPACE, vectors, chosen)
    return [(match.how, [SPACE.classes[index].name for index in match.classes]) for match in found]


def test_without_vectors_names_match_exactly_and_then_by_containment():
    assert matched(["Cattle", "truck", "light", "car", "tvmonitor", "sofa"]) == [
        ("name", ["cow"]),
        ("name", ["truck a", "truck b"]),
        ("containment", ["lamp", "bulb"]),
        ("containment", ["sports car"]),
        ("containment", ["tv"]),
        ("none", []),
    ]


def test_vectors_give_the_closest_class_within_the_papers_distance(tmp_path):
    vectors = write(tmp_path / "v.txt", "cattle 1 0 0\ntruck 0 1 0\nox 0.9 0.4 0\nlorry 0 1 1\ntvmonitor 0.3 0 1")
    assert matched(["ox", "lorry", "tvmonitor"], locate(vectors)) == [
        ("vectors", ["cow"]),
        ("vectors", ["truck a", "truck b"]),
        ("containment", ["tv"]),
    ]


def test_the_config_overrides_by_class_or_by_member():
    assert matched(["truck", "cow"], truck=["truck b", "b:cattle"], cow=[]) == [
        ("config", ["cow", "truck b"]),
        ("config", []),
    ]
    with pytest.raises(InputError, match=r"unseen\.new\.matches: there is no class 'cows'\. Did you mean 'cow'"):
        matched(["truck"], truck=["cows"])


@pytest.mark.parametrize("seed", range(10))
def test_expected_ap_is_the_mean_over_the_corresponding_classes(tmp_path, seed):
    random = np.random.default_rng(seed)
    boxes, _ = random_scene(random, classes=3, images=5)
    boxes += [(1, label, [0, 0, 5, 5]) for label in (1, 2, 3)]
    truth, results = coco(["a", "b", "c"], boxes, images=5), random_results(random, boxes, classes=3, images=5)
    annotations = read_dataset(tmp_path, val={"annotations": str(write(tmp_path / "a.json", truth))})[0].splits["val"]
    columns = [np.array([result[key] for result in results]) for key in ("image_id", "category_id", "bbox", "score")]
    classes = [(0, 1, 2), (1,), ()]

    found = expected_scores(
        annotations, Detections(columns[0] - 1, columns[1] - 1, columns[2] * 1.0, columns[3]), classes
    )

    def ap(label, index):
        return oracles.ap50(truth, [result for result in results if result["category_id"] == index + 1], label)

    expected = [np.mean([ap(label, index) for index in choices] or 0) for label, choices in enumerate(classes, start=1)]
    assert [figures["AP50"] for figures in found["classes"].values()] == pytest.approx(expected)
    assert found["AP50"] == pytest.approx(np.mean(expected))


def test_names_that_differ_in_vowel_signs_or_emoji_do_not_correspond():
    space = LabelSpace(tuple(UnifiedClass(name, (Label("a", name, name),)) for name in ("केला", "ripe 🍎")))
    found = correspond([Label("new", name, name) for name in ("कील", "केला", "ripe 🍌", "Ripe_🍎")], space, None, {})
    assert [match.classes for match in found] == [(), (0,), (), (1,)]
