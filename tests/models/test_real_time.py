"""RT-DETR and its heirs: their loss, held to transformers' own, and how they choose their queries."""

from dataclasses import replace

import pytest
import torch
import transformers
from torchvision.ops import box_convert
from transformers.loss.loss_d_fine import DFineLoss
from transformers.loss.loss_rt_detr import RTDetrLoss

from tests.models.family import publish_model
from tests.support import total_loss
from unidist.models.architecture import SoftmaxGroups
from unidist.models.detr.loading import pretrained_detr
from unidist.models.detr.loss import cheapest_matches, matching_cost, set_loss
from unidist.models.protocol import IGNORED, Example
from unidist.models.rows import append_rows, merge_rows
from unidist.models.saved import save_model
from unidist.storage import locate
from unidist.training.loop import train

PIXELS = torch.randint(256, (3, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module", params=["rt_detr_v2", "d_fine"])
def model(request, tmp_path_factory):
    return pretrained_detr(str(publish_model(request.param, tmp_path_factory.mktemp("model"))), 64, "all")


def answer(model):
    return model.eval().predict([PIXELS])[0]


def with_loud_class(model):
    """The model with one more class, whose scores are far above the others', and highest elsewhere."""
    loud = {name: rows[:1] + 30 if name.endswith("bias") else -rows[:1] for name, rows in model.rows().items()}
    return model.with_rows({name: torch.cat([rows, loud[name]]) for name, rows in model.rows().items()})


@pytest.mark.parametrize("seed", range(5))
def test_the_pairs_and_losses_are_those_of_transformers(seed):
    torch.manual_seed(seed)
    logits, boxes, truth = 3 * torch.randn(40, 4), 0.2 + 0.3 * torch.rand(40, 4), 0.2 + 0.3 * torch.rand(8, 4)
    classes, peer = torch.randint(4, (8,)), RTDetrLoss(transformers.RTDetrConfig(num_labels=4))
    given = {"logits": logits[None], "pred_boxes": boxes[None]}, [{"class_labels": classes, "boxes": truth}]
    example = Example(PIXELS, box_convert(truth, "cxcywh", "xyxy"), classes, torch.eye(5, 4))
    (match,) = cheapest_matches([matching_cost(logits, boxes, example, None)])
    torch.testing.assert_close(tuple(match), peer.matcher(*given)[0])
    theirs = peer(*given)
    expected = torch.stack([theirs["loss_vfl"], theirs["loss_bbox"] + theirs["loss_giou"]])
    torch.testing.assert_close(set_loss(logits, boxes, example, None, match), expected)


def test_d_fines_box_loss_is_that_of_transformers_with_its_edges_in_every_layer(tmp_path):
    model = pretrained_detr(str(publish_model("d_fine", tmp_path)), 64, "all")
    detector, seen = model.network.detector, []
    detector.bbox_embed[-1].layers[-1].weight.data *= 30  # so that the last layer has something to teach
    detector.model.register_forward_hook(lambda _, __, output: seen.append(output))
    torch.manual_seed(0)
    truths, classes = 0.05 + 0.7 * torch.rand(2, 8, 4), torch.randint(3, (8,))
    corners = 64 * box_convert(truths, "cxcywh", "xyxy")
    ours = model([Example(PIXELS.roll(image, 0), corners[image], classes, torch.eye(4, 3)) for image in range(2)])
    peer, (output,) = DFineLoss(detector.config), seen
    peer.up, peer.reg_scale = detector.model.decoder.up, detector.model.decoder.reg_scale  # Ours have noise.
    for image, truth in enumerate(truths):
        of_image = {name: tensor[image : image + 1] for name, tensor in output.items() if torch.is_tensor(tensor)}
        logits, boxes = of_image["intermediate_logits"], of_image["intermediate_reference_points"]
        edges, references = of_image["intermediate_predicted_corners"], of_image["initial_reference_points"]
        layers = [{"logits": logits[:, layer], "pred_boxes": boxes[:, layer]} for layer in range(3)]
        for layer in (-2, -1):
            layers[layer] |= {"pred_corners": edges[:, layer], "ref_points": references[:, layer]}
            layers[layer] |= {"teacher_corners": edges[:, -1], "teacher_logits": logits[:, -1]}
        layers.append({"logits": of_image["enc_topk_logits"], "pred_boxes": of_image["enc_topk_bboxes"]})
        theirs = [peer(layer, [{"class_labels": classes, "boxes": truth}]) for layer in layers]
        assert min(theirs[1]["loss_fgl"], theirs[1]["loss_ddf"]) > 0.02
        expected = sum(loss for of_layer in theirs for name, loss in of_layer.items() if name != "loss_vfl")
        torch.testing.assert_close(ours["box"][image], expected)


def test_appended_rows_leave_the_queries_as_they_were(model):
    loud = with_loud_class(model)
    assert not torch.allclose(answer(loud).corners, answer(model).corners)
    appended = answer(append_rows(model, merge_rows(loud, [(3,)])))
    torch.testing.assert_close((appended.corners, appended.logits[..., :3]), answer(model)[:2])


def test_rows_are_trained_on_the_queries_that_they_get_once_appended(model, make_job, tmp_path):
    save_model(model, start := locate(tmp_path / "start"))
    job = make_job(architecture=model.architecture, steps=1, batch=1)
    rows = train(replace(job, start=start, start_rows=[[1]] + [[]] * 10, rows_only=True), "cpu", lambda *_: None)
    appended = answer(append_rows(model, rows))
    torch.testing.assert_close((appended.corners, appended.logits[..., 3:]), answer(rows)[:2])


@pytest.mark.parametrize("is_verified", [False, True])
def test_a_class_that_an_image_does_not_judge_takes_none_of_its_queries(model, is_verified):
    example = Example(PIXELS, torch.tensor([[8.0, 8, 40, 30]]), torch.tensor([1]), torch.eye(4, 3))
    rules = torch.eye(5, 4)
    rules[: 4 if is_verified else 5, 3] = IGNORED
    judged = torch.tensor([True, True, True, False]) if is_verified else None
    loud = with_loud_class(model)
    of_another_set = loud.with_rows(loud.rows(), SoftmaxGroups.one_for(3).extended(4))
    with_unjudged = of_another_set.train()([replace(example, rules=rules, judged=judged)])
    torch.testing.assert_close(total_loss(with_unjudged), total_loss(model.train()([example])))


def test_a_training_that_judges_all_classes_has_the_queries_of_prediction(model):
    network = model.eval().network
    pixels = torch.stack([PIXELS, PIXELS.flip(2)]) / 255
    is_real = torch.ones(2, 64, 64, dtype=torch.bool)
    features = network.encode(pixels, is_real)
    steered = network.decode(features, is_real, torch.ones(2, 3, dtype=torch.bool))
    torch.testing.assert_close(steered, network.decode(features, is_real))


def test_new_classes_do_not_tie_in_choosing_queries(model):
    network = merge_rows(model, [(), ()]).eval().network
    is_real = torch.ones(1, 64, 64, dtype=torch.bool)
    chosen_by = network.decode(network.encode(PIXELS[None] / 255, is_real), is_real).logits[0, 0, :, 0]
    assert len(chosen_by.unique()) == len(chosen_by)
