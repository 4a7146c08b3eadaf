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

RECIPES = {
    file.stem: load_config(locate(file), ["train.weights=pretrained"]).train.recipe(images=1)
    for file in sorted((ROOT / "configs/paper").glob("*.yaml"))
}
# One config for each distinct network and loss.
KINDS = {
    (recipe.architecture, recipe.hierarchy_loss, recipe.ignore_unlabelled): name for name, recipe in RECIPES.items()
}


@pytest.mark.parametrize("name", RECIPES)
def test_the_papers_configs_have_its_optimiser_batch_and_size(name):
    recipe = RECIPES[name]
    assert (recipe.optimizer, recipe.batch, recipe.architecture.image_size) == ("sgd", 16, 800)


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
