"""keep, drop, rename, dummy classes and holdouts."""

import json

import pytest

from tests.support import coco, kinds, landscape, read_dataset, write
from unidist.data.dataset import ReadOptions, read_datasets
from unidist.data.groups.inspector import Inspector
from unidist.data.results.files import read_results, results_bytes
from unidist.data.settings import DatasetConfig
from unidist.data.table import ABSENT, PARTIAL
from unidist.storage import locate

BOX = (10, 10, 20, 20)
NAMES = ["car", "van", "mouse", "mouse", "bus"]


@pytest.fixture
def traffic(tmp_path):
    """Class k has k boxes."""
    boxes = [(1, label, (10 * number, 10 * label, 20, 20)) for label in range(1, 6) for number in range(label)]
    write(tmp_path / "a.json", coco(NAMES, boxes))
    return lambda **settings: read_dataset(tmp_path, train={"annotations": "a.json"}, **settings)


def counts(dataset, split="train"):
    return [
        (label.id, label.name, n)
        for label, n in zip(dataset.labels, dataset.splits[split].boxes_per_label(), strict=True)
    ]


@pytest.mark.parametrize(
    ("settings", "expected", "dropped"),
    [
        ({"keep": ["bus", "mouse#3"]}, [("3", "mouse", 3), ("5", "bus", 5)], [1, 2, 4]),
        ({"rename": {"bus": "big", "van": "bus"}, "keep": "bus"}, [("2", "bus", 2)], [1, 3, 4, 5]),
        ({"drop": ["3", "4", "van"]}, [("1", "car", 1), ("5", "bus", 5)], [2, 3, 4]),
        ({"rename": {"bus": "van"}, "keep": "van"}, [("2", "van", 7)], [1, 3, 4]),
        (
            {"rename": {"van": "ride", "bus": "ride"}, "keep": ["ride", "car"]},
            [("1", "car", 1), ("2", "ride", 7)],
            [3, 4],
        ),
        (
            {"rename": {"car": "van", "van": "car"}, "drop": ["3", "4", "5"]},
            [("1", "van", 1), ("2", "car", 2)],
            [3, 4, 5],
        ),
    ],
)
def test_classes_are_kept_dropped_and_renamed_and_lost_boxes_counted(traffic, settings, expected, dropped):
    dataset, problems = traffic(**settings)
    assert counts(dataset) == expected
    assert [(problem.kind, int(problem.message.split()[2])) for problem in problems] == [
        ("dropped-class", n) for n in dropped
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keep": ["buss"]}, "keep: there is no label 'set:buss'. Did you mean 'set:bus'?"),
        ({"rename": {"mouse": "rat"}}, "Write set:mouse#3 or set:mouse#4"),
        ({"drop": ["1", "2", "3", "4", "5"]}, "no class is left"),
    ],
)
def test_a_bad_choice_of_classes_is_an_error(traffic, settings, message):
    _, (problem,) = traffic(**settings)
    assert (problem.severity, message in problem.message) == ("error", True)


def test_a_class_that_only_validation_has_can_be_renamed_or_dropped(traffic, tmp_path):
    write(tmp_path / "b.json", coco(["Car", "tram"], [(1, 1, BOX), (1, 2, BOX)]))
    dataset, problems = traffic(val={"annotations": "b.json"}, rename={"Car": "car"}, drop=["tram"])
    assert (kinds(problems), counts(dataset, "val")[0]) == ([("warning", "dropped-class")], ("1", "car", 1))
    assert len(dataset.labels) == 5


def test_results_in_the_files_own_ids_follow_their_classes(traffic, tmp_path, caplog):
    dataset, _ = traffic(rename={"bus": "van"}, drop=["car"])
    results = [{"image_id": 1, "category_id": category, "bbox": BOX, "score": 1} for category in (5, 1, 2, 4)]
    found = read_results(locate(write(tmp_path / "r.json", results)), dataset.splits["train"], dataset.classes)
    assert [dataset.labels[label].id for label in found.label] == ["2", "2", "4"]
    assert "1 results are of classes that are left out" in caplog.text


def test_a_merged_class_is_verified_only_where_all_its_members_are(tmp_path):
    content = coco(["car", "van"], [(3, 1, BOX), (4, 1, BOX)], images=4)
    for image, absent in zip(content["images"], ([1, 2], [1], [], [2]), strict=True):
        image["neg_category_ids"] = absent
    write(tmp_path / "a.json", content)
    verified = read_dataset(tmp_path, val={"annotations": "a.json"}, rename={"van": "car"})[0].splits["val"].verified
    assert dict(zip(verified.image.tolist(), verified.state.tolist(), strict=True)) == {0: ABSENT, 2: PARTIAL, 3: 1}


@pytest.mark.parametrize("settings", [{}, {"keep": ["cells", "debris"]}])
def test_a_heading_without_boxes_is_no_class_even_under_a_classs_name(tmp_path, settings):
    content = coco(["cells", "cells", "debris"], [(1, 2, BOX)])
    for category in content["categories"]:
        category["supercategory"] = "none" if category["id"] == 1 else "cells"
    write(tmp_path / "a.json", content)
    dataset, problems = read_dataset(tmp_path, train={"annotations": "a.json"}, **settings)
    assert counts(dataset) == [("2", "cells", 1), ("3", "debris", 0)]
    assert kinds(problems) == [("warning", "dummy-class")] * (not settings)


def held_out(folder, images, name="{}.png".format):
    content = coco(["cat"], [(image, 1, (image, 0, 1, 1)) for image in range(1, images + 1)], images, size=999)
    for image in content["images"]:
        image["file_name"] = name(image["id"])
    write(folder / "a.json", content)
    dataset, problems = read_dataset(
        folder, train={"annotations": "a.json"}, val={"holdout": 0.2}, test={"holdout": 0.1}
    )
    for split in dataset.splits.values():
        assert split.images.id.take(split.boxes.image).to_pylist() == split.boxes.xywh[:, 0].tolist()
    return [set(split.images.id.to_pylist()) for split in dataset.splits.values()], problems


def test_a_holdout_takes_its_share_and_hardly_changes_as_the_data_grow(tmp_path):
    (train, val, test), problems = held_out(tmp_path, 100)
    assert (problems, len(train), len(val), len(test), len(train | val | test)) == ([], 70, 20, 10, 100)
    assert len(val - held_out(tmp_path, 105)[0][1]) <= 2


def test_a_holdout_keeps_augmented_copies_together(tmp_path):
    splits, _ = held_out(tmp_path, 90, lambda image: f"{image % 30}_jpg.rf.{image}.jpg")
    assert [len({image % 30 for image in split}) for split in splits] == [21, 6, 3]


@pytest.mark.parametrize("stated", ["{}.PNG", "C:\\export\\{}.png", "{}"])
def test_a_holdout_without_groups_is_the_same_whether_or_not_images_are_opened(tmp_path, monkeypatch, stated):
    content = coco(["cat"], [], images=20, size=256)
    (tmp_path / "files").mkdir()
    for image in content["images"]:
        image["file_name"] = stated.format(image["id"])
        landscape(image["id"], (256, 256)).save(tmp_path / f"files/{image['id']}.png")
    write(tmp_path / "a.json", content)
    settings = {
        "train": {"annotations": "a.json", "images": "files"},
        "val": {"holdout": 0.2},
        "test": {"holdout": 0.1},
    }
    config = DatasetConfig.model_validate(settings, context=locate(tmp_path))

    def drawn(**options):
        (dataset,), _ = read_datasets({"set": config}, ReadOptions(**options))
        return [dataset.splits[split].images.id.to_pylist() for split in ("val", "test")]

    opened = drawn(images="all")
    monkeypatch.setattr(Inspector, "inspect", lambda *_: pytest.fail("opened the images"))
    assert drawn(images="needed") == opened


def test_a_holdout_that_leaves_nothing_is_an_error(tmp_path):
    assert kinds(held_out(tmp_path, 2)[1]) == [("error", "empty-split")]


def test_a_class_that_is_left_out_passes_its_objects_up_and_its_absence_down(tmp_path):
    content = coco(["animal", "cat", "kitten", "life"], [(1, 3, BOX)], images=2)
    content["images"][1]["neg_category_ids"] = [1]
    write(tmp_path / "a.json", content)
    tree = {"LabelName": "kitten"}
    for name in ("cat", "animal", "life"):
        tree = {"LabelName": name, "Subcategory": [tree]}
    write(tmp_path / "tree.json", tree)

    dataset, (problem,) = read_dataset(
        tmp_path, train={"annotations": "a.json"}, hierarchy="tree.json", keep=["cat", "life"]
    )

    train = dataset.splits["train"]
    assert (counts(dataset), train.ancestors) == ([("2", "cat", 1), ("4", "life", 0)], ((1,), ()))
    assert [column.tolist() for column in vars(train.verified).values()] == [[1], [0], [ABSENT]]
    assert "which count as 'cat'" in problem.message


@pytest.mark.parametrize(("image", "category"), [(2**63 + 5, 10**18 + 1), ("007", "1"), (0, 0)])
def test_results_go_out_with_the_ids_as_they_came_in(tmp_path, image, category):
    write(tmp_path / "a.json", {"images": [{"id": image}], "categories": [{"id": category}], "annotations": []})
    results = [{"image_id": image, "category_id": category, "bbox": [1, 2, 3, 4], "score": 0.5}]
    dataset, _ = read_dataset(tmp_path, val={"annotations": "a.json"})
    found = read_results(locate(write(tmp_path / "r.json", results)), dataset.splits["val"], dataset.classes)
    assert json.loads(results_bytes(found, dataset.splits["val"], dataset.labels)) == results
