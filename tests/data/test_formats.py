"""What is particular to each format and exporter."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from tests.support import coco, kinds, listed, picture, read_dataset, write
from unidist.data.masks import encoded, segmentations
from unidist.data.table import ABSENT, PARTIAL, PRESENT

BOX = (10, 10, 20, 20)


def drawn(annotations):
    size = annotations.images.size[0].tolist()
    return [
        coco_mask.decode({"size": size[::-1], "counts": encoded(mask, *size)}) for mask in segmentations(annotations)
    ]


def states(annotations):
    return {
        (annotations.images.id[image].as_py(), annotations.labels[label].name): state
        for image, label, state in zip(*vars(annotations.verified).values(), strict=True)
    }


@pytest.mark.parametrize(
    ("annotations", "given", "stated", "stored"),
    [
        ("train/_annotations.coco.json", "train", "1.png", "train/1.png"),  # Roboflow
        ("annotations/instances_val2017.json", None, "1.png", "val2017/1.png"),  # COCO
        ("annotations/instances_default.json", "annotations", "1.png", "images/default/1.png"),  # CVAT
        ("result.json", ".", "../../label-studio/media/upload/3/1.png", "images/1.png"),  # Label Studio
        ("result.json", None, "/data/upload/3/my%20café.png", "images/my cafe\u0301.PNG"),
        ("annotations/objects365_val.json", None, "1.png", "val/1.png"),
        ("annotations/val.json", None, "1.png", "images/0/1.png"),
        ("val.json", None, "images\\v1\\patch8\\1.png", "images/patch8/1.png"),  # Objects365
    ],
)
def test_exports_are_read_where_they_lie(tmp_path, annotations, given, stated, stored):
    content = coco(["cat"], [(1, 1, BOX)])
    content["images"][0] |= {"file_name": stated, "width": 0, "height": 0}
    write(tmp_path / annotations, content)
    picture(tmp_path / stored, (40, 50), format="PNG")
    dataset, problems = read_dataset(tmp_path, val={"annotations": given or annotations})
    file, size = dataset.splits["val"].image_file(0)
    assert (problems, file.path, size) == ([], str(tmp_path / stored), (40, 50))


def test_a_folder_with_two_annotation_files_is_ambiguous(tmp_path):
    for name in ("train", "val"):
        write(tmp_path / f"{name}.json", coco(["cat"], []))
    assert "train.json, val.json and perhaps more" in read_dataset(tmp_path, val={"annotations": "."})[1][0].message


def test_coco_masks_as_polygons_and_run_lengths_and_a_box_from_each(tmp_path):
    square = np.zeros((100, 100), np.uint8, order="F")
    square[10:30, 10:30] = 1
    packed = coco_mask.encode(square)["counts"].decode()
    plain = {"size": [100, 100], "counts": [1010, *[20, 80] * 19, 20, 7070]}
    corners = [10, 10, 30, 10, 30, 30, 10, 30]
    content = coco(["cat"], [(1, 1, BOX)] * 4)
    for record, mask in zip(
        content["annotations"], ([corners, [5, 5]], corners, plain, plain | {"counts": packed}), strict=True
    ):
        record |= {"segmentation": mask, "bbox": BOX if record["id"] == 1 else None}
    write(tmp_path / "a.json", content)

    dataset, problems = read_dataset(tmp_path, val={"annotations": "a.json"})

    assert (problems, dataset.splits["val"].boxes.xywh.tolist()) == ([], [list(BOX)] * 4)
    assert all((mask == square).all() for mask in drawn(dataset.splits["val"]))


def test_cocos_ignore_flag_is_overlooked_aloud(tmp_path):
    content = coco(["cat"], [(1, 1, BOX)])
    content["annotations"][0]["ignore"] = 1
    dataset, problems = read_dataset(tmp_path, val={"annotations": str(write(tmp_path / "a.json", content))})
    assert (kinds(problems), dataset.splits["val"].boxes.ignore.any()) == ([("warning", "ignore-flag")], False)


def test_lvis_lists_what_was_verified_and_uses_cocos_images(tmp_path):
    content = coco(["cat", "dog"], [(1, 1, BOX)], images=2)
    content["images"].reverse()
    content["images"][0] |= {"neg_category_ids": [2], "not_exhaustive_category_ids": []}
    content["images"][1] |= {"not_exhaustive_category_ids": [1], "coco_url": "http://host/val2017/01.jpg"}
    annotations = read_dataset(tmp_path, val={"annotations": str(write(tmp_path / "a.json", content))})[0].splits["val"]
    assert states(annotations) == {(2, "dog"): ABSENT, (1, "cat"): PARTIAL}
    assert (annotations.protocol, annotations.images.file.to_pylist()) == ("lvis", ["val2017/01.jpg", "2.png"])


def test_yolo_polygons_become_masks_in_pixels(tmp_path):
    picture(tmp_path / "valid/images/a.png", (200, 100))
    write(tmp_path / "valid/labels/a.txt", "0 .05 .1 .15 .1 .15 .3 .05 .3")
    (mask,) = drawn(read_dataset(tmp_path, val={"annotations": "valid"}, names=["cat"])[0].splits["val"])
    assert (mask.sum(), mask[10:30, 10:30].all()) == (400, True)


def test_open_images_finds_its_names_labels_and_hierarchy(tmp_path):
    header = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
    for split in ("train", "validation"):
        write(
            tmp_path / f"csv/{split}-annotations-bbox.csv",
            header + f"{split},x,/m/cat,1,0,.5,0,.5,1E+00\n{split},x,/m/cat,1,.5,1,0,1,-1",
        )
        labels = f"{split},v,/m/cat,1\n{split},v,/m/dog,0\nbare,v,/m/pet,0\nother,v,/m/sky,1"
        write(
            tmp_path / f"csv/{split}-annotations-human-imagelabels-boxable.csv",
            f"ImageID,Source,LabelName,Confidence\n{labels}",
        )
    write(tmp_path / "csv/class-descriptions-boxable.csv", '/m/cat,"Cat, house"\nDog,/m/dog\n/m/pet,Pet\n/m/paw,Paw')
    cat = {"LabelName": "/m/cat", "Part": [{"LabelName": "/m/paw"}]}
    feline = {"LabelName": "/m/unlisted", "Subcategory": [cat]}
    write(
        tmp_path / "bbox_hierarchy.json",
        {"LabelName": "/m/all", "Subcategory": [{"LabelName": "/m/pet", "Subcategory": [feline]}]},
    )
    splits = {
        key: {"annotations": f"csv/{name}-annotations-bbox.csv"}
        for key, name in (("train", "train"), ("val", "validation"))
    }

    dataset, problems = read_dataset(tmp_path, **splits)

    train, val = dataset.splits.values()
    assert (problems, [label.name for label in dataset.labels]) == ([], ["Cat, house", "Dog", "Paw", "Pet"])
    assert (val.protocol, val.ancestors, val.boxes.crowd.tolist()) == ("openimages", ((3,), (), (), ()), [True, False])
    assert states(val) == {
        ("validation", "Cat, house"): PRESENT,
        ("validation", "Dog"): ABSENT,
        ("bare", "Pet"): ABSENT,
    }
    assert train.images.file.to_pylist() == ["train.jpg"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "tree.json: there is no such file"),
        ({"LabelName": "plant"}, "has none of the data set's classes"),
        ({"LabelName": "cat", "Subcategory": [{"LabelName": "cat"}]}, "'cat' is its own ancestor"),
    ],
)
def test_a_bad_hierarchy_is_an_error(tmp_path, content, message):
    write(tmp_path / "a.json", coco(["cat"], []))
    content and write(tmp_path / "tree.json", content)
    _, (problem,) = read_dataset(tmp_path, val={"annotations": "a.json"}, hierarchy="tree.json")
    assert (problem.severity, message in problem.message) == ("error", True)


def test_cvats_shapes(tmp_path):
    shapes = """<polygon label="cat" points="10,10;30,0,10,00;30,30;10,30"/>
        <mask label="cat" rle="1, 2, 2, 1" left="4" top="7" width="3" height="2"/>
        <ellipse label="cat" cx="50" cy="50" rx="20" ry="10" rotation="90"/>
        <box label="cat" xtl="40" ytl="45" xbr="60" ybr="55" rotation="90"/>
        <points label="cat" points="1,1"/><tag label="cat"/>"""
    meta = "<meta><task><labels><label><name>cat</name></label><label><name>dog</name></label></labels></task></meta>"
    write(
        tmp_path / "a.xml",
        f'<annotations>{meta}<image id="4" name="a.png" width="90" height="80">{shapes}</image></annotations>',
    )

    dataset, problems = read_dataset(tmp_path, val={"annotations": "."})

    annotations = dataset.splits["val"]
    assert (kinds(problems), len(dataset.labels)) == ([("warning", "other-shapes")] * 2, 2)
    assert annotations.boxes.xywh == pytest.approx(np.array([BOX, (4, 7, 3, 2), (40, 30, 20, 40), (45, 40, 10, 20)]))
    mask = coco_mask.decode({"size": [80, 90], "counts": encoded(annotations.boxes.mask[1].as_py(), 90, 80)})
    assert (mask.sum(), mask[7:9, 4:7].tolist()) == (3, [[0, 1, 1], [0, 0, 1]])


def test_cvats_tracks_become_frames(tmp_path):
    boxes = "".join(
        f'<box frame="{frame}" outside="{frame // 9}" xtl="{frame}" ytl="0" xbr="20" ybr="5"/>' for frame in (2, 3, 9)
    )
    meta = "<meta><task><size>3</size><start_frame>1</start_frame></task></meta>"
    write(
        tmp_path / "a.xml",
        f'<annotations>{meta}<track id="0" label="car">{boxes}</track></annotations>',
    )
    for frame in (1, 2, 3):
        picture(tmp_path / f"images/frame_00000{frame}.PNG")
    dataset, problems = read_dataset(tmp_path, val={"annotations": "a.xml"})
    assert dataset.splits["val"].images.id.to_pylist() == [1, 2, 3]
    assert (problems, listed(dataset.splits["val"])) == (
        [],
        [(f"frame_00000{frame}.PNG", "car", frame, 0, 20 - frame, 5) for frame in (2, 3)],
    )


VOC100 = (
    "pascalvoc_format",
    "coco_format_v1",
    "coco_format_v2",
    "yolo_format/train.txt",
    "cvat_format",
    "openimages_format",
)


def test_the_six_spellings_of_voc100_agree_within_a_pixel(real_data):
    tables = []
    for source in VOC100:
        dataset, problems = read_dataset(
            real_data / "formats/voc100", val={"annotations": f"gts/{source}", "images": "images"}
        )
        assert problems == []
        tables.append(sorted(listed(dataset.splits["val"]), key=lambda row: (*row[:2], *np.round(row[2:]))))
        assert dataset.splits["val"].boxes.ignore.sum() == (38 if source == VOC100[0] else 0)
    for table in tables:
        assert (len(table), [row[:2] for row in table]) == (273, [row[:2] for row in tables[0]])
        assert np.array([row[2:] for row in table]) == pytest.approx(np.array([row[2:] for row in tables[0]]), abs=1)


CUSTOM, V4 = (
    "formats/open-images/custom_open_images_v4_bounding_boxes",
    "formats/open-images/open_images_v4/bounding_boxes",
)


@pytest.mark.parametrize(
    ("splits", "unit", "expected"),
    [
        ([f"{CUSTOM}/for_train", f"{CUSTOM}/for_validation"], "boxes", [84, 105]),
        ([f"{V4}/{name}-annotations-bbox.csv" for name in ("train", "validation", "test")], "boxes", [3, 3, 3]),
        (["formats/lvis-val-100"], "boxes", [977]),
        ([f"cells/bcdd/{name}" for name in ("train", "valid", "test")], "images", [210, 20, 10]),
    ],
)
def test_real_data_sets_read_as_they_are(real_data, splits, unit, expected):
    settings = {key: {"annotations": path} for key, path in zip(("train", "val", "test"), splits, strict=False)}
    dataset, problems = read_dataset(real_data, **settings)
    assert [problem for problem in problems if problem.severity == "error"] == []
    assert [len(getattr(split, unit)) for split in dataset.splits.values()] == expected


def test_the_real_polygons_and_their_leak(cli, real_data, tmp_path):
    splits = {key: {"annotations": name} for key, name in (("train", "train"), ("val", "valid"), ("test", "test"))}
    config = write(
        tmp_path / "c.yaml", {"root": str(real_data / "formats/yolo-polygons"), "datasets": {"chess": splits}}
    )
    report = json.loads(cli("check", config, "duplicates=warn", "--json").out)
    assert sum(split["boxes"]["piece"] for split in report["datasets"]["chess"].values()) == 5525
    assert sum("of chess val shows the same scene" in problem["message"] for problem in report["problems"]) >= 59
