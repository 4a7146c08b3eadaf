from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torchvision.ops import box_convert, generalized_box_iou

import unidist
from tests.models.family import KINDS, NAMES, publish_model
from tests.support import total_loss, write
from unidist.data.labels import Label
from unidist.labelspace.space import partitioned_space
from unidist.models.architecture import SoftmaxGroups
from unidist.models.choice import CPU_MODEL
from unidist.models.detr.loading import pretrained_detr, trained_classes
from unidist.models.detr.loss import cheapest_matches, matching_cost, set_loss
from unidist.models.protocol import Example
from unidist.models.rows import append_rows, merge_rows
from unidist.models.saved import load_model, save_model
from unidist.pipeline.model_folder import model_files
from unidist.storage import locate
from unidist.training.examples import ExampleLoader
from unidist.training.loop import train


@pytest.fixture(scope="module", params=KINDS)
def published(request, tmp_path_factory):
    return publish_model(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture
def model(published):
    return pretrained_detr(str(published), 64, "all").eval()


@pytest.fixture
def pixels(small_demo):
    image = Image.open(small_demo.parent.path + "/shed/JPEGImages/val0000.png").resize((64, 64))
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def transformers_answer(folder, pixels, **resizing):
    network = transformers.AutoModelForObjectDetection.from_pretrained(folder, use_kernels=False).eval()
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(pixels, return_tensors="pt", **resizing)
    with torch.no_grad():
        output = network(**inputs)
    logits = output.logits[0]
    scores = logits.softmax(dim=1)[:, :-1] if network.config.model_type == "detr" else logits.sigmoid()
    return 64 * box_convert(output.pred_boxes[0], "cxcywh", "xyxy").clamp(0, 1), scores, network.config.id2label


def answer(model, pixels):
    corners, logits, _ = model.eval().predict([pixels])[0]
    return corners, logits[:, 0].sigmoid()


def as_folder(model, names, folder):
    save_model(model, locate(folder))
    space = partitioned_space([Label("set", str(row), name) for row, name in enumerate(names)])
    weights, config = ((folder / name).read_bytes() for name in ("weights.safetensors", "config.json"))
    for name, data in model_files(weights, config, space).items():
        write(folder / name, data)
    return folder


def test_a_pretrained_model_answers_as_in_transformers(published, model, pixels):
    corners, scores, _ = transformers_answer(published, pixels, do_resize=False)
    assert scores.std(dim=0).min() > 1e-4
    torch.testing.assert_close(answer(model, pixels), (corners, scores), atol=1e-3, rtol=1e-3)


def test_transformers_loads_our_folder_and_answers_as_we_do(model, pixels, tmp_path):
    merged = merge_rows(model, [(2,), (0, 1), (), (1,)])
    corners, scores, names = transformers_answer(as_folder(merged, "abcd", tmp_path), pixels)
    assert names == dict(enumerate("abcd"))
    for ours in (merged, load_model(locate(tmp_path))):
        torch.testing.assert_close(answer(ours, pixels), (corners, scores), atol=1e-3, rtol=1e-3)


def test_stored_features_and_batches_give_the_answer_of_one_image(model, pixels):
    alone = model.predict([pixels])[0]
    encoded, batched = model.predict_encoded(model.encode(pixels)), model.predict([pixels.flip(2), pixels])[1]
    torch.testing.assert_close((64 * encoded.corners, encoded.logits), alone[:2], atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(batched[:2], alone[:2], atol=1e-3, rtol=1e-3)


def test_appended_rows_leave_the_scores_of_the_old_ones(model, pixels):
    appended = append_rows(model, merge_rows(model, [(0,)]), model.softmax_groups.extended(4))
    torch.testing.assert_close(answer(appended, pixels)[1][:, :3], answer(model, pixels)[1])


def test_a_parent_takes_no_score_from_its_child(pixels, tmp_path):
    model = pretrained_detr(str(publish_model("detr", tmp_path)), 64, "all")
    alone, competing, related = (
        answer(merge_rows(model, rows, groups), pixels)[1][:, 0]
        for rows, groups in (([(0,)], None), ([(0,), (0,)], None), ([(0,), (0,)], SoftmaxGroups([0, 0], [[1], []])))
    )
    torch.testing.assert_close(related, alone)
    torch.testing.assert_close(competing, alone / (1 + alone))


def test_an_image_gives_no_loss_to_classes_that_its_data_set_does_not_label(model, make_job):
    job = make_job(architecture=model.architecture)
    example = ExampleLoader(job.sets, 11, job.recipe).example(0, 0)
    is_judged = example.rules[-1] == 0
    by_dataset = SoftmaxGroups(is_judged.int().tolist(), [[]] * 11)
    model = merge_rows(model, [(row % 3,) for row in range(11)], by_dataset).train()
    total_loss(model([example])).backward()
    for classifier in model.network.classifiers():
        assert torch.equal(classifier.weight.grad.abs().sum(dim=1) > 0, is_judged)


def test_where_all_classes_compete_the_background_moves_only_the_judged_ones(model, make_job):
    job = make_job(architecture=model.architecture)
    example = ExampleLoader(job.sets, 11, job.recipe).example(0, 0)
    model = merge_rows(model, [(row % 3,) for row in range(11)]).train()
    total_loss(model([replace(example, corners=example.corners[:0], classes=example.classes[:0])])).backward()
    for classifier in model.network.classifiers():
        assert (classifier.bias.grad[example.rules[-1] != 0] == 0).all()
        assert classifier.bias.grad[example.rules[-1] == 0].sum() > 0


def test_a_labelled_object_is_no_look_alike_that_only_another_data_set_labels(model, make_job):
    job = make_job(architecture=model.architecture)
    example = ExampleLoader(job.sets, 11, job.recipe).example(0, 0)
    model = merge_rows(model, [(row % 3,) for row in range(11)]).train()
    total_loss(model([example])).backward()
    gradient, is_unjudged = model.network.classifiers()[-1].bias.grad, example.rules[-1] != 0
    assert gradient[is_unjudged].abs().min() > 0


def test_the_stated_size_of_the_features_is_what_is_stored(model, pixels):
    numbers = sum(level.numel() for level in model.encode(pixels))
    assert model.config()["feature_bytes_per_pixel"] * 64 * 64 == 2 * numbers


def test_sure_scores_do_not_overflow_in_float16(model, pixels):
    model.network.classifiers()[-1].bias.data[0] = 30
    with torch.autocast("cpu", torch.float16):
        assert answer(model, pixels)[1][:, 0].min() > 0.99


@pytest.mark.parametrize("seed", range(5))
def test_the_box_loss_is_that_of_the_best_of_all_assignments(seed):
    torch.manual_seed(seed)
    boxes, truth = 0.2 + 0.3 * torch.rand(5, 4), 0.2 + 0.3 * torch.rand(3, 4)
    found, corners = (box_convert(each, "cxcywh", "xyxy") for each in (boxes, truth))
    costs = 5 * (boxes[:, None] - truth).abs().sum(dim=2) + 2 * (1 - generalized_box_iou(found, corners))
    best = min(costs[list(queries), range(3)].sum() for queries in permutations(range(5), 3)).item()
    example = Example(torch.zeros(3, 1, 1), corners, torch.zeros(3).long(), torch.tensor([[1], [0]]))
    case = (torch.zeros(5, 1), boxes, example, torch.zeros(1, 1))
    losses = set_loss(*case, *cheapest_matches([matching_cost(*case)]))
    assert (8 * losses).tolist() == pytest.approx([(3 + 0.1 * 2) * np.log(2), best], rel=1e-4)


@pytest.mark.slow
def test_a_resumed_training_ends_with_the_weights_of_an_unbroken_one(model, make_job, tmp_path, monkeypatch):
    save_model(model, locate(tmp_path / "start"))
    settings = {"start": locate(tmp_path / "start"), "start_rows": [[row % 3] for row in range(11)]}
    recipe = {"architecture": model.architecture, "averages_weights": True}
    unbroken, broken = (replace(make_job(name, **recipe), **settings) for name in "ab")
    monkeypatch.setattr("unidist.training.state._AVERAGE_WARM_UP", 1)  # or four steps would hardly be averaged

    def stop(step, _):
        if step == 2:
            raise KeyboardInterrupt

    train(unbroken, "cpu", lambda *_: None)
    with pytest.raises(KeyboardInterrupt):
        train(broken, "cpu", stop)
    trained = train(broken, "cpu", lambda *_: None)
    assert (broken.folder / "weights.safetensors").read() == (unbroken.folder / "weights.safetensors").read()
    before, after = (own.network.backbone[0].state_dict() for own in (model, trained))
    last_convolution = [name for name, weight in before.items() if weight.ndim == 4][-1]
    assert not before[last_convolution].equal(after[last_convolution])


def test_boxes_are_not_rounded_to_bfloat16(model, pixels):
    with torch.autocast("cpu", torch.bfloat16):
        corners, _ = model.predict_batch(pixels[None])
    assert corners.dtype == torch.float32


def test_the_onnx_file_gives_the_detections_on_images_of_any_size(cli, model, small_demo, tmp_path):
    import onnxruntime

    folder, file = as_folder(model, NAMES, tmp_path / "model"), tmp_path / "model.onnx"
    images = small_demo.parent.path + "/shed/JPEGImages"
    assert "Name a folder of some with --images" in cli("deploy", folder, "--output", file).err
    outcome = cli("deploy", folder, "--output", file, "--images", images)
    assert outcome.code == 0, outcome.err

    session, detector = onnxruntime.InferenceSession(file), unidist.Detector(folder)
    assert session.get_modelmeta().custom_metadata_map["names"] == '["apple", "crate", "comet"]'
    for size in ((96, 96), (300, 41), (50, 70)):  # Noise, since on a plain ground the choice of queries has ties.
        image = Image.fromarray(np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))
        boxes, scores, classes = session.run(["boxes", "scores", "classes"], {"image": np.asarray(image)})
        of_file = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2], 250 * scores, classes])
        of_model = np.array([(*each.box, 250 * each.score, each.id - 1) for each in detector(image, threshold=1e-4)])
        assert of_file.shape == of_model.shape
        assert np.abs(of_file[:, None] - of_model).max(axis=2).min(axis=0).max() < 0.5


@pytest.mark.usefixtures("pretrained")
def test_only_trained_detectors_and_their_trained_classes_are_taken():
    classes = trained_classes(CPU_MODEL)
    assert (len(classes), classes[1], classes[90], 12 in classes) == (80, "person", "toothbrush", False)
    with pytest.raises(unidist.InputError, match=r"train\.model: .* is a 'dinov2' model\. Choose one of detr"):
        trained_classes("facebook/dinov2-small")
