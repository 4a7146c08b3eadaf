import math
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from detectron2.modeling.box_regression import Box2BoxTransform
from torchvision.ops import batched_nms

from tests.support import total_loss
from unidist.errors import InputError
from unidist.models.cascade_rcnn.heads import box_loss, classification_loss
from unidist.models.cascade_rcnn.model import CascadeRCNN
from unidist.models.rows import merge_rows
from unidist.models.saved import load_model, save_model
from unidist.models.tasks import Detect, Output
from unidist.storage import locate
from unidist.training.examples import ExampleLoader
from unidist.training.settings import TrainConfig


@pytest.fixture
def model(make_job):
    torch.manual_seed(0)
    return CascadeRCNN(make_job().recipe.architecture, 11)


@pytest.fixture
def examples(make_job):
    job = make_job()
    return [ExampleLoader(job.sets, 11, job.recipe).example(0, slot) for slot in range(8)]


def test_classification_loss_by_hand():
    logits = torch.tensor([[0.0, math.log(3), 50.0], [math.log(3), 0.0, 50.0]])
    rules = torch.tensor([[1, 0, 0], [0, 1, -1], [0, 0, 1], [0, -1, -1]])
    expected = -math.log(1 / 2) - math.log(3 / 4) - math.log(1 / 4)  # the second region is background
    assert classification_loss(logits, rules[[1, 3]], torch.ones(2)).item() == pytest.approx(expected)


def test_box_loss_vanishes_at_detectron2s_offsets():
    torch.manual_seed(0)
    regions, truth = (torch.rand(9, 2, 2).cumsum(dim=1).flatten(1) for _ in range(2))
    transform = Box2BoxTransform((20, 20, 10, 10))
    assert box_loss(transform.get_deltas(regions, truth), regions, truth, torch.ones(9), transform) < 1e-2


def test_box_loss_covers_foreground_only():
    regions = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 10]])
    offsets = torch.zeros(2, 4, requires_grad=True)
    loss = box_loss(offsets, regions, regions + 2, torch.tensor([1.0, 0.0]), Box2BoxTransform((1, 1, 1, 1)))
    loss.backward()
    assert loss.item() == pytest.approx(0.4)
    assert offsets.grad.tolist() == [[-1, -1, 0, 0], [0, 0, 0, 0]]


def test_the_models_box_loss_needs_an_object(model, examples):
    empty = replace(examples[0], corners=torch.zeros(0, 4), classes=torch.zeros(0, dtype=torch.long))
    with_objects, without = model(examples), model([empty])
    assert with_objects["box"].sum() > 0.1
    assert (without["box"], without["class"] > 0) == (0, True)


def test_an_image_gives_no_loss_to_classes_that_its_data_set_does_not_label(model, examples):
    first = examples[0]
    other = next(example for example in examples if not torch.equal(example.rules, first.rules))
    for batch in ([first], [first, other]):
        labelled = torch.stack([example.rules[-1] == 0 for example in batch]).any(dim=0)
        model.zero_grad()
        total_loss(model(batch)).backward()
        for predictor in model.roi_heads.box_predictor:
            assert torch.equal(predictor.cls_score.weight.grad.abs().sum(dim=1) > 0, labelled)
    assert not labelled.all()


def test_merging_rows_averages_logits_and_survives_saving(model, examples, tmp_path):
    save_model(merge_rows(model, [(0, 5, 10), (3,)]), locate(tmp_path))
    boxes, logits, _ = model.eval().predict([examples[0].pixels])[0]
    merged_boxes, merged, _ = load_model(locate(tmp_path)).eval().predict([examples[0].pixels])[0]
    assert torch.equal(boxes, merged_boxes)
    torch.testing.assert_close(merged, torch.stack([logits[..., [0, 5, 10]].mean(dim=2), logits[..., 3]], dim=2))


def test_detections_equal_torchvisions_nms():
    random = np.random.default_rng(0)
    xywh, logits = random.uniform(5, 30, (200, 4)).astype("f"), random.normal(-2, 2, (200, 3, 4)).astype("f")
    found = Detect([3, 1], 0.2, 30)([Output(7, xywh, logits)])
    scores = torch.from_numpy(logits[..., [3, 1]]).sigmoid().mean(dim=1)
    region, label = torch.nonzero(scores > 0.2, as_tuple=True)
    corners = torch.from_numpy(np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]))
    kept = batched_nms(corners[region], scores[region, label], label, 0.5)[:30]
    assert (found["label"].tolist(), found["image"].tolist()) == (label[kept].tolist(), [7] * 30)
    np.testing.assert_array_equal(found["xywh"], xywh[region[kept]])


@pytest.mark.parametrize("preset", ["small", "full"])
def test_a_backbone_with_batch_norm_keeps_its_statistics_and_first_stage(examples, preset):
    architecture = TrainConfig(preset=preset).recipe(images=1).architecture
    model = CascadeRCNN(replace(architecture, regions=8), 11).train()
    body = model.backbone.bottom_up.body
    total_loss(model(examples[:1])).backward()
    assert not body.layer4[0].bn1.running_mean.any()
    assert [part.conv1.weight.grad is None for part in (body, body.layer1[-1], body.layer2[0])] == [True, True, False]


@pytest.mark.parametrize("backbone", ["test_vit", "swin_tiny_patch4_window7_224", "pvt_v2_b0"])
def test_a_transformer_backbone_learns_from_images_of_any_size(model, examples, backbone):
    model = CascadeRCNN(replace(model.architecture, backbone=backbone, norm="frozen"), 11).train()
    for height, width in ((64, 96), (160, 32)):
        levels = model.backbone(torch.rand(1, 3, height, width))
        assert [levels[f"p{k}"].shape[2:] for k in (3, 4, 5)] == [(height >> k, width >> k) for k in (3, 4, 5)]
    total_loss(model(examples[:1])).backward()
    assert list(model.backbone.bottom_up.parameters())[-1].grad.any()


def test_backbone_faults_name_the_way_out(model, monkeypatch):
    with pytest.raises(InputError, match=r"timm has no model 'resnet5O'. Did you mean"):
        CascadeRCNN(replace(model.architecture, backbone="resnet5O"), 1)
    with pytest.raises(InputError, match="does not take images of any size"):
        CascadeRCNN(replace(model.architecture, backbone="maxvit_pico_rw_256", norm="frozen"), 1)
    unpublished = timm.models.PretrainedCfg()
    monkeypatch.setattr("timm.models._builder.get_pretrained_cfg", lambda *_: unpublished)
    with pytest.raises(InputError, match=r"set `train.weights: random`"):
        CascadeRCNN(replace(model.architecture, backbone="resnet18", norm="frozen"), 1, pretrained=True)
