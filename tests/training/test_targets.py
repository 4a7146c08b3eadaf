"""Crowds, verified labels, partly labelled classes and proposed boxes, on their way from a file to a loss."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.models.family import KINDS, publish_model
from tests.support import coco, picture, read_dataset, write
from unidist.data.table import Detections
from unidist.data.targets import EVERYWHERE, Targets
from unidist.models.cascade_rcnn.model import CascadeRCNN
from unidist.models.detr.loading import pretrained_detr
from unidist.models.protocol import IGNORED, NEGATIVE, Example, IgnoredRegions
from unidist.training.examples import ExampleLoader, TrainingSet
from unidist.training.settings import TrainConfig

RECIPE = TrainConfig(preset="tiny").recipe(images=1)
CAT, DOG, FOX, BACKGROUND = range(4)


def targets_of(folder, content, **settings):
    for image in content["images"]:
        picture(folder / image["file_name"])
    dataset, _ = read_dataset(folder, train={"annotations": str(write(folder / "train.json", content))}, **settings)
    return Targets.of(dataset.splits["train"], range(len(dataset.labels)))


def examples_of(targets):
    loader = ExampleLoader([TrainingSet.of(targets, class_aware=False)], 3, RECIPE)
    by_file = {example.name: example for example in (loader.example(0, slot) for slot in range(20))}
    return [by_file[name] for name in sorted(by_file)]


def roles(example, kind, corners=(0, 0, 9, 9)):
    return example.roles(torch.tensor([kind]), torch.tensor([corners]).float())[0].tolist()


def two_images():
    content = coco(["cat", "dog"], [], images=2)
    first, second = (image["id"] for image in content["images"])
    cat, dog = (category["id"] for category in content["categories"])
    content["annotations"] = [
        {"id": 1, "image_id": first, "category_id": cat, "bbox": [40, 70, 20, 20]},
        {"id": 2, "image_id": second, "category_id": dog, "bbox": [40, 70, 20, 20]},
    ]
    return content


def test_a_crowd_is_neither_an_object_nor_background_of_its_class(tmp_path):
    content = two_images()
    content["annotations"].append(content["annotations"][0] | {"id": 3, "bbox": [0, 0, 100, 40], "iscrowd": 1})
    example, _ = examples_of(targets_of(tmp_path, content))
    assert example.classes.tolist() == [CAT]
    assert roles(example, BACKGROUND) == [IGNORED, NEGATIVE, IGNORED]
    assert roles(example, BACKGROUND, (0, 25, 9, 70)) == [NEGATIVE, NEGATIVE, IGNORED]
    assert roles(example, CAT) == [1, NEGATIVE, IGNORED]


def test_a_federated_image_judges_only_what_was_verified(tmp_path):
    content = two_images()
    cat, dog = (category["id"] for category in content["categories"])
    content["images"][0] |= {"neg_category_ids": [], "not_exhaustive_category_ids": []}
    content["images"][1] |= {"neg_category_ids": [cat], "not_exhaustive_category_ids": [dog]}
    first, second = examples_of(targets_of(tmp_path, content))
    assert roles(first, BACKGROUND) == roles(second, BACKGROUND) == [NEGATIVE, IGNORED, IGNORED]
    assert roles(first, CAT) == [1, NEGATIVE, IGNORED]


def test_a_partly_labelled_class_is_judged_only_where_it_has_a_box(tmp_path):
    first, second = examples_of(targets_of(tmp_path, two_images(), partial=["dog"]))
    assert roles(first, BACKGROUND) == [NEGATIVE, IGNORED, IGNORED]
    assert roles(second, BACKGROUND) == [NEGATIVE, NEGATIVE, IGNORED]


@pytest.mark.parametrize(
    ("partial", "listed", "expected"),
    [
        ([], None, [[NEGATIVE, NEGATIVE, IGNORED]]),
        (["dog"], None, [[NEGATIVE, IGNORED, IGNORED]]),
        (["cat", "dog"], None, []),
        ([], [2], [[IGNORED, NEGATIVE, IGNORED]]),
        ([], [], []),
    ],
)
def test_an_image_without_boxes_is_background_for_what_it_judges(tmp_path, partial, listed, expected):
    content = coco(["cat", "dog"], [(1, 1, (40, 70, 20, 20)), (3, 1, (0, 0, 50, 50), True)], images=3)
    for image in content["images"] if listed is not None else ():
        image |= {"neg_category_ids": listed, "not_exhaustive_category_ids": []}
    _, *empty = examples_of(targets_of(tmp_path, content, partial=partial))
    assert [roles(example, BACKGROUND) for example in empty] == expected
    assert all(example.name.endswith("2.png") and not len(example.classes) for example in empty)


def test_an_image_that_lists_a_class_as_present_is_no_background(tmp_path):
    content = coco(["cat", "dog"], [(1, 1, (40, 70, 20, 20))], images=3)
    for image, present in zip(content["images"], ([], [], [1]), strict=True):
        image |= {"neg_category_ids": [2], "not_exhaustive_category_ids": present}
    assert targets_of(tmp_path, content).backgrounds().tolist() == [False, True, False]


def test_proposed_boxes_count_by_their_score_and_make_their_class_judged(tmp_path):
    def fox(image, score):
        return Detections(np.array([image]), np.array([FOX]), np.array([[0.0, 0, 100, 40]]), np.array([score]))

    targets = targets_of(tmp_path, two_images(), partial=["dog"]).with_classes({FOX: "fox"}, EVERYWHERE)
    first, second = examples_of(targets.with_boxes(fox(0, 0.75)).with_boxes(fox(1, 0.25), to_ignore=True))
    assert (first.classes.tolist(), first.weights.tolist(), second.weights) == ([CAT, FOX], [1, 0.75], None)
    assert roles(first, BACKGROUND) == [NEGATIVE, IGNORED, NEGATIVE]
    assert roles(second, BACKGROUND) == [NEGATIVE, NEGATIVE, IGNORED]


@pytest.fixture(params=["cascade", *KINDS[:2]])
def model(request, tmp_path):
    torch.manual_seed(0)
    if request.param == "cascade":
        return CascadeRCNN(RECIPE.architecture, 3).train()
    return pretrained_detr(str(publish_model(request.param, tmp_path)), 64, "all").train()


def one_object(**changes):
    pixels = torch.randint(256, (3, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    rules = torch.eye(4, 3, dtype=torch.int8)
    return replace(Example(pixels, torch.tensor([[8.0, 8, 30, 30]]), torch.tensor([CAT]), rules), **changes)


def losses(model, example):
    torch.manual_seed(0)
    return {name: loss.item() for name, loss in model([example]).items()}


def test_a_box_of_half_the_weight_has_half_the_loss(model):
    whole, half, none = (losses(model, one_object(weights=torch.tensor([weight]))) for weight in (1.0, 0.5, 0.0))
    assert (none["box"], none["class"] < whole["class"]) == (0, True)
    for name in ("class", "box"):
        assert half[name] == pytest.approx((whole[name] + none[name]) / 2, rel=1e-4)


def test_an_image_that_is_all_ignored_teaches_nothing(model):
    empty = one_object(corners=torch.zeros(0, 4), classes=torch.zeros(0, dtype=torch.long))
    everywhere = IgnoredRegions(torch.tensor([[-999.0, -999, 999, 999]]), torch.ones(1, 3, dtype=torch.bool))
    assert losses(model, empty)["class"] > 0
    assert set(losses(model, replace(empty, ignored=everywhere)).values()) == {0}


def test_the_region_proposer_spares_what_an_unjudged_class_fires_on():
    torch.manual_seed(0)
    model = CascadeRCNN(RECIPE.architecture, 3).train()
    judging, unjudging = one_object(), one_object(judged=torch.tensor([True, True, False]))
    before = losses(model, judging)["proposal_class"]
    assert losses(model, unjudging)["proposal_class"] == before
    model.roi_heads.box_predictor[-1].cls_score.bias.data[FOX] = 5
    assert losses(model, judging)["proposal_class"] == before
    assert losses(model, unjudging)["proposal_class"] < 0.8 * before
