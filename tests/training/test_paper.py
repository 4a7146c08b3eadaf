"""The configs of the paper's experiments."""

from dataclasses import replace

import pytest
import torch

from tests.support import ROOT, read_dataset, write_shapes
from unidist.config import load_config
from unidist.data.targets import Targets
from unidist.storage import locate
from unidist.training.examples import TrainingSet
from unidist.training.loop import TrainingJob, train

CONFIGS = {
    file.stem: load_config(locate(file), ["train.weights=pretrained"])
    for file in sorted((ROOT / "configs/paper").glob("*.yaml"))
}
RECIPES = {name: config.train.recipe(images=1) for name, config in CONFIGS.items()}
# One config for each distinct network and loss.
KINDS = {
    (recipe.architecture, recipe.hierarchy_loss, recipe.ignore_unlabelled): name for name, recipe in RECIPES.items()
}


BASE = {
    "backbone": "detectron2/R50",
    "image_size": 800,
    "masks": False,
    "hierarchy_loss": True,
    "ignore_unlabelled": True,
    "optimizer": "sgd",
    "batch": 16,
    "learning_rate": 0.01,
    "schedule": "2x",
    "steps": 180_000,
    "sampling": "even",
    "background_share": 0,
    "class_aware": {"objects365", "oid"},
}
LONGEST = {"schedule": "8x", "steps": 720_000}
DEPARTURES_FROM_BASE = {
    "add_mapillary": {"learning_rate": 0.001},
    "challenge": {"backbone": "resnest200e", **LONGEST},
    "table1": {"backbone": "resnest101e", **LONGEST},
    "table3": LONGEST,
    "table5": {"masks": True, "class_aware": {"oid"}},
    "table8_no_hierarchy": {"hierarchy_loss": False},
    "table8_plain": {"hierarchy_loss": False, "ignore_unlabelled": False},
    "table9_by_size": {"sampling": "size"},
    "table9_no_class_aware": {"class_aware": set()},
    "table10_6x": {"schedule": "6x", "steps": 540_000},
}


@pytest.mark.parametrize("name", sorted({*RECIPES, *DEPARTURES_FROM_BASE}))
def test_each_config_trains_by_the_papers_recipe_except_in_what_its_experiment_changes(name):
    config, recipe = CONFIGS[name], RECIPES[name]
    found = vars(config.train) | vars(recipe) | vars(recipe.architecture)
    found["class_aware"] = {name for name, dataset in config.datasets.items() if dataset.class_aware}
    assert {key: found[key] for key in BASE} == BASE | DEPARTURES_FROM_BASE.get(name, {})


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS.values())
def test_the_papers_models_build_and_take_a_step(name, tmp_path):
    small = replace(RECIPES[name].architecture, image_size=96, regions=8)
    recipe = replace(RECIPES[name], architecture=small, weights="none", steps=1, batch=1, learning_rate=10)
    annotations = write_shapes(tmp_path / "set", 6, 0, {"apple": "apple", "crate": "crate"})
    split = read_dataset(tmp_path, train={"annotations": str(annotations)})[0].splits["train"]
    sets = [TrainingSet.of(Targets.of(split, [0, 1]), class_aware=True, masks=small.masks)]

    model = train(TrainingJob(recipe, sets, 2, locate(tmp_path / "model")), "cpu", lambda *_: None)

    assert model.roi_heads.box_predictor[0].cls_score.bias.unique().numel() == 2
    assert all(torch.isfinite(parameter).all() for parameter in model.parameters())
