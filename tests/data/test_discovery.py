import json
import shutil

import pytest
import yaml

import unidist
from tests.support import coco, picture, read_dataset, write
from unidist.config import load_config
from unidist.data.formats.discovery import find_splits
from unidist.storage import locate


def initialised(cli, tmp_path, *folders):
    """Return the config that `init` writes, and the images that it finds in each split."""
    outcome = cli("init", *folders, "--output", tmp_path / "new.yaml")
    assert outcome.code == 0, outcome.err
    checked = cli("check", tmp_path / "new.yaml", "--json")
    assert (checked.code, "no images" in checked.err) == (0, False), checked.out + checked.err
    found = json.loads(checked.out)["datasets"]
    images = {name: {split: counts["images"] for split, counts in splits.items()} for name, splits in found.items()}
    return yaml.safe_load((tmp_path / "new.yaml").read_text())["datasets"], images


def test_the_demos_three_formats_are_found_and_no_config_is_overwritten(cli, small_demo, tmp_path):
    folders = [small_demo.parent / name for name in ("orchard", "market", "shed")]
    assert initialised(cli, tmp_path, *folders)[1] == {folder.name: {"train": 12, "val": 6} for folder in folders}
    assert unidist.check(tmp_path / "new.yaml") == []
    assert "exists already" in cli("init", folders[0], "--output", tmp_path / "new.yaml").err
    assert "holds several data sets. Name each" in cli("init", small_demo.parent, "--output", tmp_path / "all.yaml").err


def test_cocos_own_layout_has_files_for_other_tasks(cli, tmp_path):
    for split, count in (("train2017", 3), ("val2017", 2)):
        for task in ("captions", "instances", "person_keypoints"):
            write(tmp_path / f"coco/annotations/{task}_{split}.json", coco(["cat"], [(1, 1, (0, 0, 9, 9))], count))
        for image in range(1, count + 1):
            picture(tmp_path / f"coco/{split}/{image}.png")
    config, images = initialised(cli, tmp_path, tmp_path / "coco")
    assert config["coco"]["val"] == {"annotations": "coco/annotations/instances_val2017.json"}
    assert images == {"coco": {"train": 3, "val": 2}}


def test_a_set_without_splits_gets_a_holdout_and_its_images_are_found(cli, tmp_path):
    folders = [tmp_path / parent / "my data: new" for parent in ("here", "there")]
    for folder in folders:
        write(folder / "export/result.json", coco(["cat"], [(1, 1, (0, 0, 9, 9))], 10))
        for image in range(1, 11):
            picture(folder / f"photos/june/{image}.png")
    config, images = initialised(cli, tmp_path, *folders)
    assert config["my_data_new"]["train"]["images"] == "here/my data: new/photos/june"
    assert images == {key: {"train": 8, "val": 2} for key in ("my_data_new", "my_data_new_2")}


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "there is no such folder"), ("{}", "found no COCO,"), ('{"images": [', "not valid JSON")],
)
def test_a_folder_without_annotations_is_refused(cli, tmp_path, content, message):
    if content:
        write(tmp_path / "set/a.json", content)
    outcome = cli("init", tmp_path / "set", "--output", tmp_path / "new.yaml")
    assert (outcome.code, message in outcome.err, (tmp_path / "new.yaml").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("name", "splits"),
    [
        *((f"cells/{name}", ["train", "val", "test"]) for name in ("bccd", "bcdd", "raabin")),
        ("formats/yolo-polygons", ["train", "val", "test"]),
        ("formats/voc100", ["train", "val", "test"]),
    ],
)
def test_real_data_sets_are_found_as_they_are(cli, real_data, tmp_path, name, splits):
    (images,) = initialised(cli, tmp_path, real_data / name)[1].values()
    assert list(images) == splits


def write_yolo(folder, names, split=""):
    for name in names:
        picture(folder / "images" / split / f"{name}.png")
        write(folder / "labels" / split / f"{name}.txt", "0 0.5 0.5 0.2 0.2")


def test_the_training_split_is_never_passed_over(cli, small_demo, tmp_path):
    write_yolo(tmp_path / "mixed", "abc", "train")
    write_yolo(tmp_path / "mixed", "de", "val")
    write(tmp_path / "mixed/instances_val.json", coco(["cat"], [(1, 1, (0, 0, 9, 9))]))
    write_yolo(tmp_path / "listed", "abcdef")
    for split, names in (("train", "abc"), ("val", "de"), ("test", "f")):
        write(tmp_path / f"listed/{split}.txt", "".join(f"./images/{name}.png\n" for name in names))
    lists = shutil.copytree(str(small_demo.parent / "shed"), tmp_path / "voc") / "ImageSets/Main"
    write(lists / "trainval.txt", (lists / "train.txt").read_text() + (lists / "val.txt").read_text())
    (lists / "train.txt").unlink()
    assert initialised(cli, tmp_path, *(tmp_path / name for name in ("mixed", "listed", "voc")))[1] == {
        "mixed": {"train": 3, "val": 2},
        "listed": {"train": 3, "val": 2, "test": 1},
        "voc": {"train": 14, "val": 4},
    }

    broken = shutil.copytree(str(small_demo.parent / "orchard"), tmp_path / "broken")
    write(broken / "train.json", '{"images": [')
    assert "train.json" in cli("init", broken, "--output", tmp_path / "broken.yaml").err
    assert not (tmp_path / "broken.yaml").exists()


@pytest.mark.parametrize(
    ("names", "has_gpu", "family", "model", "reason"),
    [
        (["Traffic_Light", "lamp", "door"], False, "dense", "facebook/detr-resnet-50", "1 of the 3 labels"),
        (["person", "helmet", "vest", "boots"], False, "dense", None, "no GPU"),
        (["cell"], True, None, "PekingU/rtdetr_v2_r50vd", "has a GPU"),
    ],
)
def test_the_model_suits_the_data_and_the_hardware(cli, tmp_path, monkeypatch, names, has_gpu, family, model, reason):
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_gpu)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda including_emulation: True)
    write(tmp_path / "set/train.json", coco(names, [(1, 1, BOX)], 1))
    outcome = cli("init", tmp_path / "set", "--output", tmp_path / "new.yaml")
    assert reason in outcome.out
    train = load_config(locate(tmp_path / "new.yaml")).train
    assert (train.family, train.model) == (family, model)


@pytest.mark.parametrize(("box_side", "family"), [(0.02, "dense"), (0.2, None)])
def test_a_gpu_gets_a_model_that_tiles_for_small_objects(cli, tmp_path, monkeypatch, box_side, family):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda including_emulation: True)
    for split in ("train", "val"):
        picture(tmp_path / f"set/images/{split}/{split}.png", (1600, 1200))
        write(tmp_path / f"set/labels/{split}/{split}.txt", f"0 0.5 0.5 {box_side} {box_side}")
    write(tmp_path / "set/data.yaml", {"names": ["car"], "train": "images/train", "val": "images/val"})
    cli("init", tmp_path / "set", "--output", tmp_path / "new.yaml")
    assert load_config(locate(tmp_path / "new.yaml")).train.family == family


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_gpu_gets_the_mixed_precision_that_it_computes_in(cli, tmp_path, monkeypatch, precision):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda including_emulation: precision == "bfloat16")
    write(tmp_path / "set/train.json", coco(["cell"], [(1, 1, BOX)], 1))
    cli("init", tmp_path / "set", "--output", tmp_path / "new.yaml")
    assert load_config(locate(tmp_path / "new.yaml")).train.precision == precision


BOX = (0, 0, 9, 9)


def write_coco(file, stems, scores=(None,)):
    """Write a COCO file and its images. Each has a box for each of `scores`; None is a box without one."""
    content = coco(["cat"], [(image + 1, 1, BOX) for image in range(len(stems)) for _ in scores], len(stems))
    for image, stem in zip(content["images"], stems, strict=True):
        image["file_name"] = f"{stem}.png"
        picture(file.parent / "images" / f"{stem}.png")
    for annotation, score in zip(content["annotations"], scores * len(stems), strict=True):
        annotation |= {} if score is None else {"score": score}
    write(file, content)


def found_in(folder):
    """Return the sources of each split, and its number of images."""
    return {
        name: ([part.annotations.path.removeprefix(f"{folder}/") for part in split.config.sources], split.images)
        for name, split in find_splits(locate(folder)).items()
    }


@pytest.mark.parametrize(
    ("train", "val", "test", "expected"),
    [(60, 0, 0, [42, 12, 6]), (50, 3, 0, [45, 3, 5]), (50, 0, 3, [40, 10, 3]), (49, 3, 0, [49, 3])],
)
def test_a_test_split_is_held_out_where_there_is_none(cli, tmp_path, train, val, test, expected):
    for split, count in {"train": train, "val": val, "test": test}.items():
        write_yolo(tmp_path / "set", [f"{split}{number}" for number in range(count)], split)
    assert list(initialised(cli, tmp_path, tmp_path / "set")[1]["set"].values()) == expected


@pytest.mark.parametrize("part", ["images/aa", "aa/images", "empty/images", "aa.txt"])
def test_a_declared_part_may_hold_only_images(cli, tmp_path, part):
    folder = tmp_path / "set"
    write_yolo(folder, "abc", "train")
    write_yolo(folder, "d", "val")
    for stem in "xy":
        picture(folder / part.removesuffix(".txt") / f"{stem}.png")
        write(folder / f"empty/labels/{stem}.txt", "")
    write(folder / "aa.txt", "aa/x.png\naa/y.png\n")
    picture(folder / "images/unlabelled/z.png")
    splits = {"train": [part, "images/train"], "val": "images/val", "test": "images/unlabelled"}
    write(folder / "data.yaml", splits | {"names": ["cat"]})
    assert initialised(cli, tmp_path, folder)[1] == {"set": {"train": 5, "val": 1}}


def test_a_list_without_any_labels_is_refused_unless_its_format_is_given(tmp_path):
    picture(tmp_path / "images/a.png")
    write(tmp_path / "a.txt", "images/a.png\n")
    (problem,) = read_dataset(tmp_path, val={"annotations": "a.txt"})[1]
    assert (problem.severity, "found no label files" in problem.message) == ("error", True)


def test_parts_without_boxes_are_found_by_their_names(tmp_path):
    write_yolo(tmp_path / "yolo", "abc", "train")
    picture(tmp_path / "yolo/images/train_empty/x.png")
    write(tmp_path / "yolo/labels/train_empty/x.txt", "\n")
    assert found_in(tmp_path / "yolo") == {"train": (["labels/train", "labels/train_empty"], 4)}

    write_coco(tmp_path / "coco/train.json", "abc")
    write_coco(tmp_path / "coco/empty_train.json", "xy", scores=())
    write_coco(tmp_path / "coco/blank_train.json", "abc", scores=())
    write_coco(tmp_path / "coco/train_unlabeled.json", "uv", scores=())
    write(tmp_path / "coco/train_todo.json", {"images": [{"id": 1, "file_name": "z.png"}], "categories": []})
    assert found_in(tmp_path / "coco") == {"train": (["train.json", "empty_train.json"], 5)}


@pytest.mark.parametrize("stems", ["de", "fg"])
@pytest.mark.parametrize("name", ["detr_val.json", "val_detr.json", "detr_train.json", "test.json", "detr.json"])
def test_a_detectors_coco_file_is_no_split(cli, tmp_path, name, stems):
    write_coco(tmp_path / "set/train.json", "abc")
    write_coco(tmp_path / "set/val.json", "de")
    write_coco(tmp_path / "set" / name, stems, scores=(0.9, 1))
    assert found_in(tmp_path / "set") == {"train": (["train.json"], 3), "val": (["val.json"], 2)}
    warnings = cli("init", tmp_path / "set", "--output", tmp_path / "new.yaml").err
    assert f"{name}: every box has a score" in warnings


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("detected/val/labels/d.txt", "0 0.5 0.5 0.2 0.2 0.87"),
        ("detected/train/labels/a.txt", "0 0.1 0.1 0.5 0.1 0.5 0.5 0.87"),
        ("detected/train/a.txt", "cat 0 0 0 10 10 30 30 0 0 0 0 0 0 0 0.87"),
        ("detected.csv", "ImageID,LabelName,Score,XMin,XMax,YMin,YMax\na,cat,0.87,0,1,0,1\n"),
        ("detected.json", coco(["cat"], []) | {"annotations": [{"image_id": 1, "category_id": 1, "score": 0.87}]}),
    ],
)
def test_a_detectors_output_in_any_format_gives_way_to_the_labels(tmp_path, name, content):
    write_yolo(tmp_path, "abc", "train")
    write_yolo(tmp_path, "d", "val")
    write(tmp_path / name, content)
    assert found_in(tmp_path) == {"train": (["labels/train"], 3), "val": (["labels/val"], 1)}


@pytest.mark.parametrize(
    ("train", "val"), [((0.9,), (0.9,)), ((0.9,), (None,)), ((None,), (0.9, None)), ((None,), (1,))]
)
def test_model_labelled_and_corrected_data_sets_are_kept(tmp_path, train, val):
    write_coco(tmp_path / "train.json", "abc", train)
    write_coco(tmp_path / "val.json", "de", val)
    assert found_in(tmp_path) == {"train": (["train.json"], 3), "val": (["val.json"], 2)}
