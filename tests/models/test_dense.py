"""The dense family, on small vision transformers with random weights."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torchvision.ops import box_iou, generalized_box_iou

from tests.models.family import publish_backbone, publish_model
from unidist.errors import InputError
from unidist.models.architecture import SoftmaxGroups
from unidist.models.dense import FAMILY
from unidist.models.dense.architecture import TILE, DenseArchitecture
from unidist.models.dense.discriminant import discriminant_rows, rows_by_dataset
from unidist.models.dense.head import mean_in_boxes
from unidist.models.dense.loading import initial_dense
from unidist.models.dense.loss import assign, dense_loss, paired_giou
from unidist.models.detr.loading import pretrained_detr
from unidist.models.features import Features
from unidist.models.onnx_file import _network
from unidist.models.protocol import IGNORED, NEGATIVE, POSITIVE, Example
from unidist.models.rows import merge_rows
from unidist.models.saved import load_model, save_model
from unidist.models.transforms import TrainingSample
from unidist.storage import locate

ARCHITECTURE = DenseArchitecture(64, is_frozen=True, follows_boxes=False)
BACKBONES = ["dinov2", "dinov2_with_registers", "vit", "timm"]
POINTS = torch.cartesian_prod(*[torch.arange(3.5, 70, 7)] * 2)


def trained(model, rows=((), (), ())):
    """Return the model with three classes, and a head whose output differs from point to point."""
    model = merge_rows(model, rows)
    with torch.no_grad():
        for parameter in model.head.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def noise(height, width):
    return torch.randint(256, (3, height, width), dtype=torch.uint8, generator=torch.Generator().manual_seed(width))


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    return str(publish_backbone("dinov2", tmp_path_factory.mktemp("dinov2")))


@pytest.fixture(scope="module")
def model(dinov2):
    return trained(initial_dense(ARCHITECTURE, dinov2, None))


@pytest.fixture(scope="module")
def with_teacher(dinov2, tmp_path_factory):
    teacher = pretrained_detr(str(publish_model("detr", tmp_path_factory.mktemp("detr"))), 64, "transformer")
    return initial_dense(ARCHITECTURE, dinov2, teacher).eval()


@pytest.mark.parametrize("kind", BACKBONES)
def test_any_vision_transformer_is_a_backbone_and_is_saved_whole(kind, tmp_path):
    model = trained(initial_dense(ARCHITECTURE, str(publish_backbone(kind, tmp_path / kind)), None))
    model.make_room(100)
    save_model(model, locate(tmp_path / "saved"))
    (before,), (after,) = (
        each.eval().predict([noise(250, 333)]) for each in (model, load_model(locate(tmp_path / "saved")))
    )
    assert before.logits.shape == (1200, 1, 3)
    torch.testing.assert_close(after[:2], before[:2])


def test_another_kind_of_network_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"detr.*not a plain vision transformer"):
        initial_dense(ARCHITECTURE, str(publish_model("detr", tmp_path / "detr")), None)


def test_a_large_image_has_the_features_of_its_tiles_side_by_side(model):
    padded = model.backbone.padded(noise(TILE + 30, 2 * TILE + 1)[None] / 255)
    assert padded.shape[2:] == (2 * 22 * 14, 3 * 27 * 14)
    rows = [torch.cat([model.backbone(tile) for tile in row.chunk(3, dim=3)], dim=3) for row in padded.chunk(2, dim=2)]
    torch.testing.assert_close(model.backbone(padded), torch.cat(rows, dim=2), atol=1e-4, rtol=0)


def test_stored_features_give_what_the_image_gives(with_teacher):
    model, pixels = trained(with_teacher, [[0], [], [1, 2]]), noise(50, 75)
    (direct,), stored = model.predict([pixels]), model.predict_encoded(model.encode(pixels))
    torch.testing.assert_close((stored.corners * torch.tensor([75, 50] * 2), stored.logits), direct[:2])


@pytest.mark.slow
def test_the_onnx_graph_tiles_images_of_other_sizes_than_it_was_traced_on(with_teacher):
    model = trained(with_teacher, [[0], [], [1, 2]])
    session = onnxruntime.InferenceSession(_network(model).SerializeToString())
    for pixels in (noise(30, 45), noise(TILE + 9, 100), noise(TILE + 1, 2 * TILE + 1)):
        (ours,), (corners, logits) = (
            model.predict([pixels]),
            session.run(None, {"pixels": pixels[None].float().numpy()}),
        )
        assert corners.shape[1] == len(ours.corners)
        best = ours.logits[:, 0].amax(dim=1).topk(20).indices
        of_file = torch.from_numpy(np.hstack([corners[0], 10 * logits[0, :, 0]]))
        distances = torch.cdist(torch.hstack([ours.corners, 10 * ours.logits[:, 0]])[best], of_file, p=float("inf"))
        assert distances.amin(dim=1).max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("kind", BACKBONES[1:])
def test_any_backbone_goes_into_an_onnx_graph_that_sorts_only_the_points_kept(kind, tmp_path):
    model = trained(initial_dense(ARCHITECTURE, str(publish_backbone(kind, tmp_path / kind)), None))
    graph, pixels = _network(model), noise(300, TILE + 9)
    counts = [node.input[1] for node in graph.graph.node if node.op_type == "TopK"]
    graph.graph.output.extend(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [1]) for name in counts)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    _, logits, sorted_points = session.run(None, {"pixels": pixels[None].float().numpy()})
    assert sorted_points == model.regions
    np.testing.assert_allclose(logits[0].max(axis=2), model.predict([pixels])[0].logits.amax(dim=2), atol=1e-2)


def test_a_tile_of_stored_features_keeps_its_pixels_and_boxes_in_place(model):
    pixels = torch.zeros(3, 900, 1500, dtype=torch.uint8)
    pixels[:, 420:448, 700:756] = 255
    features = torch.zeros(128, 66, 108)
    features[:, 30:32, 50:54] = 1
    box = torch.tensor([[700 / 1500, 420 / 900, 756 / 1500, 448 / 900]])
    example, places = Example(Features([pixels, features]), box, torch.tensor([0]), torch.zeros(4, 3)), set()
    torch.manual_seed(0)
    for _ in range(20):
        tile, maps, (moved,) = model._inputs([example])
        assert tile.shape[2:] == (392, 392)
        left, top, right, bottom = moved.corners[0].round().clamp(0, 392).int().tolist()
        is_inside = torch.zeros(392, 392, dtype=torch.bool)
        is_inside[top:bottom, left:right] = True
        assert torch.equal(tile[0, 0] > 1, is_inside)
        assert torch.equal(maps[0, 0] > 0, is_inside[::14, ::14])
        places.add((left, top))
    assert len(places) > 5


def test_means_in_boxes_are_those_of_the_cells_that_they_cover():
    torch.manual_seed(0)
    maps, low = torch.randn(2, 9, 13, 3), torch.randint(9, (2, 50, 2))
    cells = torch.cat([low, low + torch.randint(1, 10, (2, 50, 2))], dim=2)  # Some end outside.
    means = mean_in_boxes(maps, cells + 0.8 * (torch.rand(2, 50, 4) - 0.5))
    for of_image, boxes, found in zip(maps, cells, means, strict=True):
        expected = [of_image[top:bottom, left:right].mean(dim=(0, 1)) for left, top, right, bottom in boxes]
        torch.testing.assert_close(found, torch.stack(expected), atol=1e-4, rtol=0)
    within_a_cell = mean_in_boxes(maps, torch.tensor([[[2.6, 3.1, 2.9, 3.3]]] * 2))
    torch.testing.assert_close(within_a_cell[:, 0], maps[:, 3, 2], atol=1e-4, rtol=0)


def test_attention_by_head_in_bfloat16_gives_the_features_of_float32(model):
    padded = model.backbone.padded(noise(TILE + 30, 70)[None] / 255)
    with torch.autocast("cpu", torch.bfloat16):
        quick = model.backbone(padded)
    torch.testing.assert_close(quick.float(), model.backbone(padded), atol=0.1, rtol=0)


def test_the_overlap_in_the_loss_is_torchvisions():
    torch.manual_seed(0)
    first, second = (torch.cat([low, low + torch.rand(50, 2)], dim=1) for low in torch.rand(2, 50, 2))
    torch.testing.assert_close(paired_giou(first, second), generalized_box_iou(first, second).diagonal())


def test_every_object_gets_its_best_points_however_small_it_is():
    truth = torch.tensor([[0.0, 0, 70, 70], [20, 20, 48, 48], [55, 55, 57, 57]])
    corners = torch.cat([POINTS - 14, POINTS + 14], dim=1)
    example = Example(noise(70, 70), truth, torch.tensor([0, 0, 0]), torch.zeros(2, 1))
    objects, score = assign(POINTS, corners, torch.zeros(len(POINTS), 1), example, 7)
    assert [0 < int((score[objects == index] > 0).sum()) <= 10 for index in range(3)] == [True] * 3
    best = int((score * (objects == 1)).argmax())
    assert score[best] == pytest.approx(float(box_iou(truth[1:2], corners).max()))


@pytest.mark.parametrize(("groups", "is_told_apart"), [([0, 0, 0], True), ([0, 0, 1], False)])
def test_a_class_that_an_image_does_not_judge_learns_only_that_a_labelled_object_is_another(groups, is_told_apart):
    rules = torch.tensor([[POSITIVE, NEGATIVE, IGNORED]] + [[NEGATIVE, NEGATIVE, IGNORED]] * 3)
    example = Example(noise(70, 70), torch.tensor([[20.0, 20, 48, 48]]), torch.tensor([0]), rules)
    corners, logits = torch.cat([POINTS - 14, POINTS + 14], dim=1), torch.zeros(len(POINTS), 3, requires_grad=True)
    excludes = torch.from_numpy(SoftmaxGroups(groups, [[]] * 3).competing())
    dense_loss(POINTS, corners, logits, example, 7, excludes).sum().backward()
    is_on_the_object = assign(POINTS, corners, logits, example, 7)[1] > 0
    assert (logits.grad[:, 1] > 0).all()
    assert torch.equal(logits.grad[:, 2] > 0, is_on_the_object & is_told_apart)


def test_training_on_large_images_shows_the_head_a_seam():
    sample = TrainingSample.of(Image.new("RGB", (1400, 1400)), np.zeros((0, 4)), [])
    cut, *_ = FAMILY.transforms(replace(ARCHITECTURE, image_size=1400), None)
    assert TILE < cut(sample, np.random.default_rng(0)).image.width < 2 * TILE


def test_an_image_without_objects_teaches_the_background(model):
    empty = Example(noise(64, 64), torch.zeros(0, 4), torch.zeros(0, dtype=torch.int64), torch.zeros(4, 3))
    losses = model([empty, replace(empty, rules=torch.full((4, 3), IGNORED))])
    assert (losses["class"] > 0).tolist() == [True, False]
    assert losses["box"].tolist() == [0, 0]


def test_discriminant_rows_point_as_scikit_learns_do():
    torch.manual_seed(0)
    labels = torch.arange(200) % 2
    features = torch.randn(200, 6) @ torch.randn(6, 6) + 9 * labels[:, None]
    weights, biases = discriminant_rows(zip(features.split(30), labels.split(30), strict=True), 3, 6)
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.5).fit(features, labels).coef_[0]
    np.testing.assert_allclose(weights[1] / weights[1].norm(), theirs / np.linalg.norm(theirs), atol=1e-3)
    torch.testing.assert_close(weights @ features[labels == 1].mean(dim=0) + biases, torch.tensor([-2.0, 2, 0]))


def test_rows_tell_a_data_sets_classes_apart_whatever_other_data_sets_look_like():
    torch.manual_seed(0)
    labels = torch.arange(100) % 2
    near, far = torch.randn(100, 6) + 3 * labels[:, None], 50 + 20 * torch.randn(100, 6) - 60 * labels[:, None]
    weights, biases = rows_by_dataset([[(near, labels)], [(far, labels + 1)]], 4, 6)
    (of_near, _), (of_far, _) = (discriminant_rows([(features, labels)], 2, 6) for features in (near, far))
    expected = torch.stack([of_near[0], (of_near[1] + of_far[0]) / 2, of_far[1], torch.zeros(6)])
    torch.testing.assert_close(weights, expected)
    assert near[labels == 0].mean(dim=0) @ weights[0] + biases[0] == pytest.approx(2, abs=1e-4)


@pytest.mark.parametrize("is_stored", [False, True])
def test_new_rows_tell_boxes_apart_before_any_step_and_trained_ones_stay(dinov2, is_stored):
    model = merge_rows(initial_dense(ARCHITECTURE, dinov2, None), [(), ()]).eval()
    pixels = torch.zeros(3, 70, 140, dtype=torch.uint8)
    pixels[0, :, :70] = pixels[2, :, 70:] = 255
    example = Example(pixels, torch.tensor([[0.0, 0, 70, 70], [70, 0, 140, 70]]), torch.arange(2), torch.zeros(3, 2))
    if is_stored:
        example = replace(example.in_fractions(), image=Features(model.encode(pixels)))
    model.fit_new_rows([example])
    model = merge_rows(model, [(0,), (1,), ()])
    first = model.head.pooled.weight[0].clone()
    model.fit_new_rows([replace(example, classes=torch.tensor([2, 0]))])
    ((corners, logits, _),) = model.predict([pixels])
    left, right = corners[:, 2] < 60, corners[:, 0] > 80
    assert [logits[side, 0, :2].argmax(dim=1).unique().tolist() for side in (left, right)] == [[0], [1]]
    torch.testing.assert_close(model.head.pooled.weight[[0, 2]], torch.stack([first, first]), atol=1e-3, rtol=0)


def test_an_untrained_model_finds_what_its_teacher_finds(with_teacher):
    (ours,), (theirs,) = (each.predict([noise(64, 64)]) for each in (with_teacher, with_teacher.fusion.teacher))
    torch.testing.assert_close((ours.corners[-12:], ours.logits[-12:]), theirs[:2], atol=1e-3, rtol=0)


def test_fusion_averages_what_both_find_and_leaves_other_classes_to_the_head(with_teacher):
    fusion = merge_rows(with_teacher, [[1], []]).fusion
    ours, theirs = (
        torch.tensor([[0.0, 0, 10, 10], [50, 50, 60, 60]]),
        torch.tensor([[1.0, 1, 11, 11], [20, 20, 30, 30]]),
    )
    scores, their_scores = torch.tensor([[0.8, 0.1], [0.6, 0.2]]), torch.tensor([[0.1, 0.8, 0.1], [0.5, 0.4, 0]])
    fusion.share.fill_(0.5)
    corners, logits = fusion(ours, scores.logit(), theirs, their_scores, ~torch.eye(2, dtype=torch.bool))
    torch.testing.assert_close(corners, torch.stack([ours[0] + 0.5, ours[1], ours[0] + 0.5, theirs[1]]))
    torch.testing.assert_close(logits.sigmoid(), torch.tensor([[0.8, 0.1], [0.3, 0.2], [0.8, 0.1], [0.2, 0]]))


@pytest.mark.parametrize(("excludes", "expected"), [(True, [0.05, 0.85]), (False, [0.5, 0.9])])
def test_the_head_decides_between_look_alikes_but_not_between_a_parent_and_its_child(with_teacher, excludes, expected):
    fusion = merge_rows(with_teacher, [[1], [1]]).fusion
    fusion.share.fill_(0.5)
    box, scores, their_scores = torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([[0, 0.8]]), torch.tensor([[0.0, 1, 0]])
    _, logits = fusion(box, scores.logit(), box, their_scores, excludes & ~torch.eye(2, dtype=torch.bool))
    torch.testing.assert_close(logits.sigmoid(), torch.tensor([expected] * 2))
