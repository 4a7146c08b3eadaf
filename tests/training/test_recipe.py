"""The paper's recipe: hierarchy, schedules, precision, masks, curves, validation and the cache."""

import csv
import importlib
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.solver import WarmupMultiStepLR
from safetensors.torch import load
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import read_dataset, total_loss, with_annotations, write_shapes
from unidist.data.targets import Targets
from unidist.models.cascade_rcnn.model import CascadeRCNN
from unidist.models.pixels import resized_size
from unidist.training import loop as training
from unidist.training.examples import ExampleLoader, TrainingSet
from unidist.training.loop import train
from unidist.training.settings import TrainConfig
from unidist.training.state import State

pytestmark = pytest.mark.slow


def run(job):
    train(job, "cpu", lambda *_: None)
    return list(csv.DictReader(io.StringIO((job.folder / "losses.csv").read().decode())))


def test_ancestors_are_positive_and_descendants_ignored_even_across_data_sets(make_job):
    # Our labels are the classes 0 (animal), 1 (cat) and 2 (car). Another set has 3 (thing), over cars, and 4.
    job = make_job()
    dataset = replace(job.sets[2], targets=Targets.of(job.sets[2].annotations, [0, 1, 2]), ancestors=[[], [0], [3]])
    animal, cat, car, *_, background = dataset.rules(5, job.recipe).tolist()
    assert animal == [1, -1, 0, -1, -1]
    assert cat == [1, 1, 0, -1, -1]
    assert car == [0, 0, 1, 1, -1]
    assert background == [0, 0, 0, -1, -1]

    plain = dataset.rules(5, replace(job.recipe, hierarchy_loss=False, ignore_unlabelled=False))
    assert torch.equal(plain, torch.eye(6, 5, dtype=torch.int8))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("schedule", "steps", "drops"),
    [("2x", 180_000, [120_000, 160_000]), ("6x", 540_000, [480_000, 500_000]), ("8x", 720_000, [660_000, 700_000])],
)
def test_the_papers_schedules_equal_detectron2s(schedule, steps, drops):
    recipe = TrainConfig(preset="full", schedule=schedule).recipe(images=1)
    peer = WarmupMultiStepLR(torch.optim.SGD([torch.zeros(1)], 0.01), drops, 0.1, 0.00025, 4000)
    assert (recipe.steps, recipe.optimizer, recipe.batch) == (steps, "sgd", 16)
    for peer.last_epoch in (0, 1, 2000, 3999, 4000, drops[0] - 1, drops[0], drops[1] - 1, drops[1], steps - 1):
        assert recipe.rate_at(peer.last_epoch) == pytest.approx(peer.get_lr()[0])
    assert replace(recipe, steps=steps // 1000).rate_at(drops[0] // 1000) == pytest.approx(0.001)


def test_sgd_clips_each_gradient_by_value(make_job):
    recipe = make_job(optimizer="sgd").recipe
    model = CascadeRCNN(recipe.architecture, 2)
    state, bias = State(model, recipe, 0), model.roi_heads.box_predictor[0].cls_score.bias
    before, bias.grad = bias.detach().clone(), torch.tensor([50.0, -0.5])
    assert state.update(0, torch.zeros(len(recipe.family.losses)))
    torch.testing.assert_close(
        before - bias, recipe.rate_at(0) * (torch.tensor([1, -0.5]) + 1e-4 * before), rtol=0, atol=1e-6
    )


def test_the_papers_augmentation_has_six_sizes(make_job):
    job = make_job(sizes=TrainConfig(preset="full").recipe(images=1).sizes)
    examples = ExampleLoader(
        job.sets, 11, replace(job.recipe, architecture=replace(job.recipe.architecture, image_size=800))
    )
    assert {examples.example(0, slot).pixels.shape[1] for slot in range(60)} == {640, 672, 704, 736, 768, 800}


def test_the_long_side_is_limited_as_in_detectron2():
    for short in (640, 800):
        peer = ResizeShortestEdge([short], 1333, "choice").get_transform(np.zeros((1024, 2048)))
        architecture = TrainConfig(preset="full").recipe(images=1).architecture
        assert resized_size((2048, 1024), architecture, short / 800) == pytest.approx((peer.new_w, peer.new_h), abs=1)


def test_micro_batches_hold_images_of_one_shape(make_job):
    job = make_job(batch=8)

    def resized(dataset, size):
        images = replace(dataset.annotations.images, size=np.tile(size, (12, 1)))
        return with_annotations(dataset, images=images)

    wide, tall = resized(job.sets[0], (200, 100)), resized(job.sets[1], (100, 200))
    examples = ExampleLoader([replace(wide, share=3), tall], 11, job.recipe)
    for step in range(5):
        batches = examples.micro_batches(step)
        assert sorted(slot for batch in batches for slot in batch) == list(range(8))
        assert all(len({examples.example(step, slot).dataset for slot in batch}) == 1 for batch in batches)
    seconds = [examples._draw(step, 1, examples._random(step, 1))[0] for step in range(2000)]
    assert np.mean(seconds) == pytest.approx(0.25, abs=0.03)


def test_mixed_precision_pools_regions_where_they_are(make_job, monkeypatch):
    layer = importlib.import_module("detectron2.layers.roi_align")
    pool, kinds = layer.roi_align, set()

    def watched(features, regions, *settings):
        kinds.add(regions.dtype)  # In bfloat16, 1101 would be 1104.
        return pool(features, regions, *settings)

    monkeypatch.setattr(layer, "roi_align", watched)
    run(make_job(steps=1, batch=1, precision="bfloat16"))
    assert kinds == {torch.float32}


def test_mixed_precision_gives_nearly_the_same_losses(make_job):
    (plain,), (mixed,) = (run(make_job(name, steps=1, batch=2, precision=name)) for name in ("float32", "bfloat16"))
    assert plain != mixed
    assert float(mixed["proposal_class"]) == pytest.approx(float(plain["proposal_class"]), rel=0.05)
    assert float(mixed["class"]) == pytest.approx(float(plain["class"]), rel=0.3)


def test_each_data_sets_losses_are_logged_under_its_name(make_job):
    job = make_job(batch=3, micro_batch=2)
    rows, examples = run(job), ExampleLoader(job.sets, 11, job.recipe)
    for step, row in enumerate(rows):
        files = [examples.example(step, slot).name for slot in range(3)]
        images = {name: sum(f"/{name}/" in file for file in files) for name in ("orchard", "market", "shed")}
        assert {name for name in images if row[f"{name}/class"]} == {name for name in images if images[name]}
        mean = sum(float(row[f"{name}/box"] or 0) * count for name, count in images.items()) / 3
        assert mean == pytest.approx(float(row["box"]), rel=1e-3)

    events = EventAccumulator(str(job.folder)).Reload()
    assert [point.value for point in events.Scalars("loss/box")] == pytest.approx(
        [float(row["box"]) for row in rows], rel=1e-3
    )


def test_validation_keeps_the_best_model_and_changes_no_weight(make_job, monkeypatch):
    scores, real, weights = iter(np.repeat([0.1, 0.5, 0.3], 3)), training.validate, []

    def validate(model, *arguments):
        assert 0 <= real(model, *arguments) <= 1
        weights.append(model.state_dict()["roi_heads.box_predictor.0.cls_score.weight"].clone())
        return next(scores)

    monkeypatch.setattr(training, "validate", validate)
    plain, watched = make_job("plain", steps=5), replace(make_job("watched", steps=5), validate_every=2)
    assert run(plain) == run(watched)

    assert (watched.folder / "weights.safetensors").read() == (plain.folder / "weights.safetensors").read()
    best = load((watched.folder / "best/weights.safetensors").read())
    assert torch.equal(best["roi_heads.box_predictor.0.cls_score.weight"], weights[3])
    assert (watched.folder / "validation.csv").read().decode().splitlines()[::3] == [
        "step,orchard,market,shed",
        "5,0.30000,0.30000,0.30000",
    ]


@pytest.fixture
def masked(make_job, tmp_path):
    """A job whose first data set has masks, and whose second has none."""
    job = make_job()
    dataset, _ = read_dataset(
        tmp_path, train={"annotations": str(write_shapes(tmp_path / "set", 6, 0, {"apple": "apple"}))}
    )
    targets = Targets.of(dataset.splits["train"], [0])
    sets = [TrainingSet.of(targets, class_aware=False, masks=True, background_share=0), job.sets[1]]
    return replace(
        job, sets=sets, recipe=replace(job.recipe, architecture=replace(job.recipe.architecture, masks=True))
    )


def test_masks_follow_the_image_through_augmentation(masked):
    examples = ExampleLoader(masked.sets[:1], 11, masked.recipe)
    for example in (examples.example(0, slot) for slot in range(20)):
        red, green, _ = example.pixels.float()
        assert all((red > 2 * green)[mask].float().mean() > 0.7 for mask in example.masks)


def test_only_objects_with_masks_teach_the_mask_head(masked):
    model, examples = CascadeRCNN(masked.recipe.architecture, 11), ExampleLoader(masked.sets, 11, masked.recipe)
    drawn = {example.dataset: example for example in (examples.example(0, slot) for slot in range(8))}
    for batch, teaches in (([drawn[1]], False), ([drawn[1], drawn[0]], True)):
        losses = model(batch)
        total_loss(losses).backward()
        assert (model.roi_heads.mask_head.predictor.weight.grad is not None) == teaches
        assert losses["mask"].item() == pytest.approx(np.log(2) * teaches, abs=0.05)
