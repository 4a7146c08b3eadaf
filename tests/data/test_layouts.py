"""Folders as labelling tools, converters and trainers leave them. Each must give the boxes of its plain form."""

import json

import pytest

from tests.data.test_readers import voc
from tests.support import coco, kinds, listed, picture, read_config_datasets, read_dataset, write
from unidist.config import load_config
from unidist.data.dataset import ReadOptions, read_datasets
from unidist.storage import locate

NAMES = ["cat", "dog"]
CAT, DOG = (10, 20, 30, 40), (50, 50, 20, 10)
ROWS = "0 .25 .4 .3 .4\n1 .6 .55 .2 .1\n"


def yolo(folder, stems, images="images", labels="labels", rows=ROWS):
    for stem in stems:
        picture(folder / images / f"{stem}.png")
        write(folder / labels / f"{stem}.txt", rows)


def boxes_by_image(split):
    found = {}
    for file, *box in listed(split):
        found.setdefault(file.rpartition("/")[2].partition(".")[0], []).append(tuple(box))
    return found


def both_in(stems):
    return {stem: [("cat", *CAT), ("dog", *DOG)] for stem in stems}


def yaml_with_parts(folder):
    for part, stems in (("north", "a"), ("south", "b"), ("east", "c"), ("west", "d")):
        yolo(folder / part, stems)
    splits = {"train": ["north/images", "south/images"], "val": "east/images", "test": ["west/images"]}
    write(folder / "farm.yml", {"path": "C:\\Users\\me\\set", **splits, "names": NAMES})


def yaml_without_its_test_split(folder):
    for split, stems in (("train", "ab"), ("valid", "c"), ("test", "d")):
        yolo(folder / split, stems)
    write(folder / "runs/detect/val2/labels/c.txt", "1 .5 .5 .5 .5")
    write(folder / "data.yaml", {"train": "../train/images", "val": "../valid/images", "names": NAMES})


def darknet_lists(folder):
    yolo(folder / "VOC2007", "ac", images="JPEGImages")
    yolo(folder / "VOC2012", "bd", images="JPEGImages")
    lists = {
        "learn": ("2007/JPEGImages/a", "2012/JPEGImages/b"),
        "check": ["2007/JPEGImages/c"],
        "final": ["2012/JPEGImages/d"],
    }
    for name, paths in lists.items():
        write(folder / f"{name}.txt", "".join(f"/home/me/darknet/VOC{path}.png\n" for path in paths))
    write(folder / "voc.data", "classes= 2\ntrain = /home/me/learn.txt\nvalid = check.txt\ntest = final.txt\n")
    write(folder / "voc.names", "cat\ndog\n")


def autosplit(folder):
    yolo(folder, "abcd")
    for split, stems in (("train", "ab"), ("val", "c"), ("test", "d")):
        write(folder / f"autosplit_{split}.txt", "".join(f"./images/{stem}.png\n" for stem in stems))
    write(folder / "labels.txt", "cat\ndog\n")


def whole_names_and_lists_per_folder(folder):
    for home, stem, is_reversed in (
        ("train/mon", "a", False),
        ("train/tue", "b", True),
        ("val", "c", True),
        ("test", "d", False),
    ):
        picture(folder / home / f"{stem}.jfif")
        write(folder / home / f"{stem}.jfif.txt", "1 .25 .4 .3 .4\n0 .6 .55 .2 .1" if is_reversed else ROWS)
        write(folder / home / "classes.txt", "dog\ncat\n" if is_reversed else "cat\ndog\n")


def cvat_project(folder):
    shapes = (
        '<box label="cat" xtl="10" ytl="20" xbr="40" ybr="60"/><box label="dog" xtl="50" ytl="50" xbr="70" ybr="60"/>'
    )
    subsets = {"a": "Train", "b": "default", "c": "Validation", "d": "Test"}
    tasks = "".join(f"<task><subset>{subset}</subset></task>" for subset in subsets.values())
    images = "".join(
        f'<image id="0" name="{stem}.png" subset="{subset}">{shapes}</image>' for stem, subset in subsets.items()
    )
    write(
        folder / "annotations.xml",
        f"<annotations><meta><project><tasks>{tasks}</tasks></project></meta>{images}</annotations>",
    )
    for stem, subset in subsets.items():
        picture(folder / "images" / subset / f"{stem}.png")


def cvat_project_as_voc(folder):
    for subset, stems in (("Train", "ab"), ("Validation", "c"), ("Test", "d")):
        write(folder / f"ImageSets/Main/{subset}.txt", "\n".join(stems))
        for stem in stems:
            picture(folder / f"JPEGImages/{stem}.png")
            write(folder / f"Annotations/{stem}.xml", voc([("Cat\u200b" if stem == "b" else "cat", CAT), ("dog", DOG)]))


def coco_in_parts(folder):
    for name, stem, is_reversed in (
        ("train_1", "a", False),
        ("train_2", "b", True),
        ("valid", "c", False),
        ("test", "d", False),
    ):
        content = coco(
            NAMES[::-1] if is_reversed else NAMES, [(1, 1 + is_reversed, CAT), (1, 2 - is_reversed, DOG)] * 2
        )
        content["images"][0]["file_name"] = f"{stem}.png"
        write(folder / f"{name}.json", content)
        picture(folder / f"images/{stem}.png")


def labelme(folder):
    shapes = [
        {"label": "cat", "points": [[40, 60], [10, 20]], "shape_type": "Rectangle "},
        {"label": "dog", "points": [[50, 50], [55, 50], [55, 55]], "shape_type": "polygon", "group_id": 1},
        {"label": "dog", "points": [[70, 60], [65, 60], [65, 55]], "shape_type": "polygon", "group_id": 1},
        {"label": "dog", "points": [[1, 1]], "shape_type": "point"},
    ]
    for split, stems in (("train", "ab"), ("val", "c"), ("test", "d")):
        for stem in stems:
            picture(folder / split / f"{stem}.png")
            write(
                folder / split / f"{stem}.json",
                {"shapes": shapes, "imagePath": "old.png", "imageHeight": 100, "imageWidth": 100},
            )


def kitti(folder):
    for split, stems in (("training", "ab"), ("val", "c"), ("testing", "d")):
        rows = "cat 0.00 0 -1.57 10.00 20.00 40.00 60.00 1.5 1.6 3.9 -0.6 1.7 46.7 -1.59\n"
        rows += "dog 0 0 0 50 50 70 60 0 0 0 0 0 0 0"
        yolo(folder / split, stems, "image_2", "label_2", rows)


def label_studio(folder):
    size = {"original_width": 100, "original_height": 100}
    cat = {"x": 10, "y": 20, "width": 30, "height": 40, "rotation": 0, "rectanglelabels": ["cat"]}
    turned_dog = {"x": 70, "y": 50, "width": 10, "height": 20, "rotation": 90}
    results = [{"id": "k", "value": cat}, {"id": "l", "value": turned_dog}, {"id": "l", "value": {"labels": ["dog"]}}]
    annotations = [{"result": [result | size for result in results]}, {"result": [], "was_cancelled": True}]
    for split, stems in (("train", "ab"), ("val", "c")):
        tasks = [
            {"id": ord(stem), "data": {"image": f"/data/upload/3/0a1b2c3d-{stem}.png"}, "annotations": annotations}
            for stem in stems
        ]
        write(
            folder / f"{split}.json", [*tasks, {"id": 1, "data": {"image": "/data/upload/3/x.png"}, "annotations": []}]
        )
    shapes = [cat | size, {"points": [[50, 50], [70, 50], [70, 60]], "polygonlabels": ["dog"]} | size]
    write(folder / "test.json", [{"id": 9, "image": "/data/local-files/?d=photos/d.png", "label": shapes}])
    for stem in "abcd":
        picture(folder / f"images/{stem}.png")


@pytest.mark.parametrize(
    "make",
    [
        *(yaml_with_parts, yaml_without_its_test_split, darknet_lists, autosplit, whole_names_and_lists_per_folder),
        *(cvat_project, cvat_project_as_voc, coco_in_parts, labelme, kitti, label_studio),
    ],
)
def test_init_finds_the_splits_and_their_boxes(cli, tmp_path, make):
    make(tmp_path / "set")
    outcome = cli("init", tmp_path / "set", "--output", tmp_path / "new.yaml")
    assert outcome.code == 0, outcome.err
    (dataset,), problems = read_datasets(load_config(locate(tmp_path / "new.yaml")).datasets, ReadOptions())
    assert [problem for problem in problems if problem.severity == "error"] == []
    found = {name: boxes_by_image(split) for name, split in dataset.splits.items()}
    assert found == {"train": both_in("ab"), "val": both_in("c"), "test": both_in("d")}
    assert all(split.images.bytes.all() for split in dataset.splits.values())


def test_a_val_that_repeats_train_is_held_out_instead(cli, tmp_path):
    yolo(tmp_path / "set", "abcde", "images/all", "labels/all")
    write(tmp_path / "set/coco128.yaml", {"train": "images/all", "val": "images/all", "names": NAMES})
    assert "val: {holdout: 0.2}" in cli("init", tmp_path / "set", "--output", tmp_path / "new.yaml").out
    assert [len(split.images) for split in read_config_datasets(tmp_path / "new.yaml")[0].splits.values()] == [4, 1]


def test_another_data_sets_yaml_gives_no_names(tmp_path):
    yolo(tmp_path / "ours", "a")
    yolo(tmp_path / "theirs", "a")
    write(tmp_path / "theirs.yaml", {"train": "theirs/images", "names": NAMES})
    assert kinds(read_dataset(tmp_path, val={"annotations": "ours"})[1]) == [("warning", "unnamed-classes")]


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        (" 0.83", "a confidence or a track id"),
        (" 0.83 7", "a confidence and a track id"),
        (" 0.83 1", "a confidence and a track id"),
        (" {x} {y} 2 0 0 0", "keypoints"),
        (" {x} {y} {x} {y}", "keypoints"),
    ],
)
def test_what_follows_a_yolo_box_is_no_polygon(tmp_path, ending, said):
    rows = f"0 .25 .4 .3 .4{ending.format(x=0.25, y=0.4)}\n1 .6 .55 .2 .1{ending.format(x=0.62, y=0.56)}"
    yolo(tmp_path, "a", rows=rows + f"\n1 .8 .8 .2 .1{ending.format(x=0.82, y=0.8)}")
    dataset, (problem,) = read_dataset(tmp_path, val={"annotations": "labels"}, names=NAMES)
    assert boxes_by_image(dataset.splits["val"])["a"][:2] == both_in("a")["a"]
    assert f"3 rows end with {said}" in problem.message


def test_turned_rectangles_and_triangles_at_the_edge_stay_polygons(tmp_path):
    yolo(tmp_path, "a", rows="0 .5 .4 .6 .5 .5 .6 .4 .5\n1 .1 .9 .3 .9 .2 1")
    dataset, problems = read_dataset(tmp_path, val={"annotations": "labels"}, names=NAMES)
    assert (problems, boxes_by_image(dataset.splits["val"])["a"]) == (
        [],
        [("cat", 40, 40, 20, 20), ("dog", 10, 90, 20, 10)],
    )


@pytest.mark.parametrize(
    ("corners", "size", "expected"),
    [
        (("1,100", "40", "1,234", "130"), "1,600", (1100, 40, 134, 90)),
        (("1.100", "40", "1.234", "130"), "1600", (1100, 40, 134, 90)),
        (("900", "40", "1 234,5", "130"), "1600", (900, 40, 334.5, 90)),
        (("1,250", "40,125", "500,750", "130,125"), "1600", (1.25, 40.125, 499.5, 90)),
        (("1,250", "40", "500", "130"), "1600", (1.25, 40, 498.75, 90)),
        (("1.250", "1.125", "9.750", "8.125"), "0", (1.25, 1.125, 8.5, 7)),
    ],
)
def test_the_images_size_tells_thousands_from_decimals(tmp_path, corners, size, expected):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
    sides = f"<size><width>{size}</width><height>{size}</height></size>"
    write(
        tmp_path / "a.xml", f"<annotation>{sides}<object><name>cat</name><bndbox>{box}</bndbox></object></annotation>"
    )
    dataset, problems = read_dataset(tmp_path, val={"annotations": "."})
    assert (problems, dataset.splits["val"].boxes.xywh.tolist()) == ([], [list(expected)])


@pytest.mark.parametrize(
    ("boxes", "kind", "message"),
    [
        ([(0.1, 0.2, 0.3, 0.4)], ("error", "misread-boxes"), "fractions"),
        ([(40, 50 + step, 70, 90) for step in range(3)], ("error", "misread-boxes"), "two corners"),
        ([CAT, (1, 1, 1e39, 1e39)], ("warning", "invalid-box"), "dropped"),
        ([(x / 200, 5, 5, 5) for x in range(10_001)], ("error", "too-many-boxes"), "the limit is 10,000"),
    ],
    ids=["fractions", "corners", "huge", "dense"],
)
def test_boxes_that_cannot_be_meant_are_named(tmp_path, boxes, kind, message):
    write(tmp_path / "a.json", coco(["cat"], [(1, 1, box) for box in boxes]))
    _, (problem, *_) = read_dataset(tmp_path, val={"annotations": "a.json"})
    assert (kinds([problem]), message in problem.message) == ([kind], True)


def test_single_letters_and_categories_with_ids_keep_their_case(tmp_path):
    write(tmp_path / "voc/a.xml", voc([("K", CAT), ("k", DOG)]))
    write(tmp_path / "a.json", coco(["cat", "Cat"], []))
    for source, said in (("voc", []), ("a.json", [("warning", "same-name")])):
        dataset, problems = read_dataset(tmp_path, val={"annotations": source})
        assert (len(dataset.labels), kinds(problems)) == (2, said)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("export.tar.gz", "x", "an archive, which unidist does not read. Unpack it"),
        ("train/a.tfrecord", "x", "a TFRecord file"),
        ("via.json", json.dumps({"_via_settings": {}}), "VGG Image Annotator"),
        ("train/_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n", "TensorFlow's CSV"),
        ("labels/a.txt", "0 50 50 10 10", "seems to be in pixels"),
    ],
)
def test_a_refusal_names_the_format_or_the_cause(cli, tmp_path, name, content, message):
    write(tmp_path / "set" / name, content)
    picture(tmp_path / "set/images/a.png")
    assert message in cli("init", tmp_path / "set", "--output", tmp_path / "new.yaml").err
    assert message in " ".join(problem.message for problem in read_dataset(tmp_path, val={"annotations": "set"})[1])


def test_warnings_are_given_once_and_an_unwritable_output_is_no_fault_of_the_data(cli, tmp_path):
    yolo(tmp_path, "a", rows=ROWS * 2)
    dataset = {"val": {"annotations": "labels"}, "names": NAMES}
    config = write(tmp_path / "c.yaml", {"datasets": {"a": dataset}, "unify": {"cost": "rules"}})
    first, second = cli("unify", config).err, cli("unify", config).err
    assert (first.count("the box is repeated"), "repeated" in second, "that still hold: 2." in second) == (
        2,
        False,
        True,
    )
    outcome = cli(
        "export", config, f"output={config}/run", f"label_space={tmp_path}/runs/c", "--output", tmp_path / "out"
    )
    assert (outcome.code, f"output: {config}/run cannot be written" in outcome.err) == (2, True)
