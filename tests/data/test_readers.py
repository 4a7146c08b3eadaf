import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support import coco, kinds, listed, picture, read_dataset, write
from unidist.data.images.decoding import load_image

NAMES = ["cat", "dog", "é b"]
BOX_HEADER = "ImageID,LabelName,XMin,XMax,YMin,YMax"


def voc(objects, size=(100, 100), filename="x.png"):
    body = "".join(
        f"<object><name>{name}</name><difficult>{int(any(hard))}</difficult><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
        for name, (x, y, w, h), *hard in objects
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{filename}</filename>{sides}{body}</annotation>"


boxes = st.tuples(st.integers(0, 50), st.integers(0, 50), st.integers(1, 50), st.integers(1, 50))


@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3), boxes), min_size=1, max_size=8, unique=True),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from([",.", ";,", "\t."]),
)
def test_five_formats_give_one_table_however_the_text_is_saved(tmp_path_factory, truth, mark, newline, marks):
    folder, (delimiter, point) = tmp_path_factory.mktemp("set"), marks

    def save(name, lines):
        write(folder / name, mark + newline.join(lines) + newline)

    def fractions(*values):
        return [str(value / 100).replace(".", point) for value in values]

    save("coco.json", json.dumps(coco(NAMES, truth, images=3), indent=1).splitlines())
    table, pages = [BOX_HEADER.split(",")], []
    for image in (1, 2, 3):
        objects = [(label, xywh) for index, label, xywh in truth if index == image]
        picture(folder / f"images/{image}.png")
        save(f"Annotations/{image}.xml", [voc([(NAMES[label - 1], xywh) for label, xywh in objects])])
        save(
            f"labels/{image}.txt",
            (" ".join([str(k - 1), *fractions(x + w / 2, y + h / 2, w, h)]) for k, (x, y, w, h) in objects),
        )
        table += [[f"{image}.png", NAMES[k - 1], *fractions(x, x + w, y, y + h)] for k, (x, y, w, h) in objects]
        shapes = (
            f'<box label="{NAMES[k - 1]}" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>'
            for k, (x, y, w, h) in objects
        )
        pages += [f'<image id="{image}" name="{image}.png" width="100" height="100">', *shapes, "</image>"]
    save("boxes.csv", map(delimiter.join, table))
    save("cvat.xml", ["<annotations>", *pages, "</annotations>"])

    for source in ("coco.json", "Annotations", "labels", "boxes.csv", "cvat.xml"):
        dataset, problems = read_dataset(folder, val={"annotations": source}, names=NAMES)
        assert problems == []
        assert listed(dataset.splits["val"]) == sorted((f"{i}.png", NAMES[k - 1], *xywh) for i, k, xywh in truth)
        assert (dataset.splits["val"].images.size == 100).all()


def test_coco_ids_are_opaque_and_optional_fields_optional(tmp_path):
    polygon = [[0, 0, 5, 0, 5, 5]]
    content = {
        "categories": [{"id": "/m/01", "name": "cat"}, {"id": 0, "name": "cat"}],
        "images": [{"id": 10**20, "width": None}, {"id": "b"}],
        "annotations": [
            {"image_id": 10**20, "category_id": "0", "bbox": [1, 2, 3, 4], "iscrowd": 1.0, "segmentation": polygon},
            {"image_id": "b", "category_id": "/m/01", "bbox": ["1", 2, 3, 4.5], "id": 7, "iscrowd": None},
        ],
    }
    write(tmp_path / "a.json", content)
    dataset, problems = read_dataset(tmp_path, val={"annotations": "a.json"})
    table = dataset.splits["val"]
    assert problems == []
    assert [dataset.labels[label].id for label in table.boxes.label] == ["0", "/m/01"]
    assert table.images.id.take(table.boxes.image).to_pylist() == [str(10**20), "b"]
    assert (table.boxes.crowd.tolist(), table.boxes.id.to_pylist()) == ([True, False], [None, 7])
    assert [mask and json.loads(mask) for mask in table.boxes.mask.to_pylist()] == [polygon, None]


def test_other_splits_map_by_id_where_names_agree_else_by_name(tmp_path):
    write(tmp_path / "train.json", coco(["mouse", "cat", "mouse"], []))
    box = (0, 0, 5, 5)
    write(tmp_path / "val.json", coco(["cat", "unused", "mouse"], [(1, 1, box), (1, 3, box)]))
    splits = {"train": {"annotations": "train.json"}, "val": {"annotations": "val.json"}}
    dataset, problems = read_dataset(tmp_path, **splits)
    assert (problems, dataset.splits["val"].boxes.label.tolist()) == ([], [1, 2])

    write(tmp_path / "val.json", coco(["fox", "mouse"], [(1, 1, box), (1, 2, box)]))
    _, problems = read_dataset(tmp_path, **splits)
    assert kinds(problems) == [("error", "unknown-class")] * 2
    assert "has 2 classes of that name" in problems[1].message


def test_every_dropped_or_repaired_box_is_reported(tmp_path):
    faults = [(9, 9, 0, 5), (9, 9, -4, 5), (90, 9, 20, 5), (9, float("nan"), 5, 5)]
    write(
        tmp_path / "a.json", coco(["cat"], [(1, 1, xywh) for xywh in faults] + [(2, 1, faults[1]), (1, 2, faults[1])])
    )
    dataset, problems = read_dataset(tmp_path, val={"annotations": "a.json"})
    assert dataset.splits["val"].boxes.xywh.tolist() == [[5, 9, 4, 5], [90, 9, 20, 5]]
    assert {problem.record: problem.kind for problem in problems} == {
        f"annotations[{row}]": kind
        for row, kind in enumerate(
            ["empty-box", "inverted-box", "box-outside-image", "invalid-box", "unknown-image", "unknown-class"]
        )
    }


def test_many_problems_of_a_kind_are_counted(tmp_path):
    write(tmp_path / "a.json", coco(["cat"], [(1, 1, (x, 0, 0, 0)) for x in range(50)]))
    _, problems = read_dataset(tmp_path, val={"annotations": "a.json"})
    assert (len(problems), problems[-1].message) == (21, "30 more of kind empty-box.")


def test_images_are_found_and_held_to_their_size(tmp_path):
    content = coco(["cat"], [], images=5)
    content["images"][0]["file_name"] = "C:\\data\\Sub\\1.PNG"
    write(tmp_path / "a.json", content)
    picture(tmp_path / "pictures/sub/1.png")
    picture(tmp_path / "pictures/2.png", (50, 100))
    write(tmp_path / "pictures/3.png", "not an image")
    picture(tmp_path / "pictures/5.png")
    dataset, problems = read_dataset(tmp_path, val={"annotations": "a.json", "images": "pictures"})
    assert dataset.splits["val"].images.file[0].as_py() == "sub/1.png"
    assert kinds(problems) == [("error", "missing-image"), ("error", "wrong-size"), ("warning", "undecodable-image")]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_yolo_boxes_refer_to_the_upright_image(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(tmp_path / "images" / name, (200, 100), exif=exif)
    write(tmp_path / "labels/a.txt", "\ufeff0 0,5 0,5 1 0,5\r\n\r\n0 0.1 0.1 0.5 0.1 0.3 0.2\r\n")
    dataset, _ = read_dataset(tmp_path, val={"annotations": "labels"}, names=["cat"])
    assert listed(dataset.splits["val"]) == [(name, "cat", 0, 50, 100, 100), (name, "cat", 10, 20, 40, 20)]
    assert load_image(*dataset.splits["val"].image_file(0)).size == (100, 200)


def test_yolo_names_come_from_the_first_authority(tmp_path):
    write(tmp_path / "labels/val/a.txt", "1 0.5 0.5 0.1 0.1")
    write(tmp_path / "labels/val/classes.txt", "cat\nPC\n")
    write(tmp_path / "data.yaml", "names: {0: cat, 1: no}")
    dataset, problems = read_dataset(tmp_path, val={"annotations": "labels/val"})
    assert [label.name for label in dataset.labels] == ["cat", "no"]
    assert kinds(problems) == [("warning", "names-disagree")]


@pytest.mark.parametrize(("folder", "images"), [("images/val", 2), ("everything", 1)])
def test_unlabelled_images_are_background_only_in_the_splits_own_folder(tmp_path, folder, images):
    write(tmp_path / "labels/val/a.txt", "0 0.5 0.5 0.1 0.1")
    picture(tmp_path / folder / "a.png")
    picture(tmp_path / folder / "b.png")
    dataset, problems = read_dataset(tmp_path, val={"annotations": "labels/val", "images": folder}, names=["cat"])
    assert (len(dataset.splits["val"].images), kinds(problems)) == (images, [("warning", "unlabelled-pictures")])


def test_split_lists_choose_images(tmp_path):
    for stem in "ab":
        picture(tmp_path / f"yolo/images/{stem}.png")
        write(tmp_path / f"yolo/labels/{stem}.txt", "0 0.5 0.5 0.2 0.2")
        picture(tmp_path / f"voc/JPEGImages/{stem}.png")
        write(tmp_path / f"voc/Annotations/{stem}.xml", voc([("cat", (40, 40, 20, 20), True)]))
    write(tmp_path / "yolo/val.txt", "/another/machine/images/b.png\n")
    write(tmp_path / "voc/ImageSets/Main/val.txt", "b\n")
    for source in ("yolo/val.txt", "voc/ImageSets/Main/val.txt"):
        dataset, problems = read_dataset(tmp_path, val={"annotations": source}, names=["cat"])
        assert (problems, listed(dataset.splits["val"])) == ([], [("b.png", "cat", 40, 40, 20, 20)])
    assert dataset.splits["val"].boxes.ignore.tolist() == [True]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"images": [],\n "categories": [}', "a.json, line 2: this is not valid JSON"),
        ("a.json", "[]", "a.json: this is not a COCO annotation file"),
        ("a.json", "[" * 100_000, "a.json: this is not"),
        ("a.json", {"images": [{"id": 1}, {"id": "1"}], "categories": []}, "2 entries have the id 1"),
        ("a.json", {"images": [], "categories": []}, "this split has no images"),
        ("a.pkl", "x", "a.pkl: cannot tell the format"),
        ("a.json", {"images": []}, "it has no `categories`"),
        ("a.csv", "x", "a.csv: found no header with the columns imageid"),
        ("a.csv", BOX_HEADER, "there are no boxes in this file"),
        ("a.csv", f"{BOX_HEADER}\n\na,cat,0,1,0,wide", "a.csv, line 3: ymax should be a number, and is 'wide'"),
        ("a.csv", f"{BOX_HEADER}\n,,\na,cat,0,0,5,1,0,1\nb,cat,0,1,0,1", "a.csv, line 3: the row has 8 cells"),
        ("a.csv", f"{BOX_HEADER}\na,cat,0,50,0,50", "line 2: the box seems to be in pixels"),
        ("a.csv", f"{BOX_HEADER}\na,,0,1,0,1", "line 2: labelname is empty"),
        ("a.xml", '<annotations><image name="a"><box label="cat" xtl="x"/></image></annotations>', "a, shape 1: `xtl`"),
        ("set/a.xml", "<annotation>" + "<a>" * 1_000_000, "nested over 100 deep"),
        ("set/a.xml", "<annotation><object>", "a.xml: this is not valid XML"),
        ("set/a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "a.xml: this is not valid XML"),
        ("set/a.xml", voc([("cat", (1, 1, 1, 1))]).replace(">2<", ">wide<"), "object 1: <bndbox/xmax> should be a"),
        ("set/a.xml", voc([("cta", (1, 1, 1, 1))]), "object 1: the class 'cta' is not in `names`. Did you mean 'cat'"),
        ("set/a.txt", "0 .5 .5 .1 .1\n0 .5 .5", "a.txt, line 2: '0 .5 .5' should be `class x y width height`"),
        ("set/a.txt", "0 50 50 10 10", "seems to be in pixels"),
        ("set/a.txt", "1 .5 .5 .1 .1", "a.txt, line 1: class 1 has no name"),
        ("set/a.txt", b"\xff0", "a.txt, line 1: the text is not UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_an_error_with_file_and_cause(tmp_path, name, content, message):
    write(tmp_path / name, content)
    _, problems = read_dataset(tmp_path, val={"annotations": name.split("/")[0]}, names=["cat"])
    (error,) = (problem for problem in problems if problem.severity == "error")
    assert message in str(error)


def test_two_images_may_not_lead_to_one_image(tmp_path):
    content = coco(["cat"], [], images=2)
    content["images"][0]["file_name"], content["images"][1]["file_name"] = "A/1.png", "B/1.png"
    write(tmp_path / "a.json", content)
    picture(tmp_path / "A/1.png")
    _, (problem,) = read_dataset(tmp_path, val={"annotations": "a.json", "images": "A"})
    assert "'B/1.png' and 'A/1.png' both lead to" in problem.message


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("classes.txt", "cat\n\ndog\n", "classes.txt, line 2: a blank line"),
        ("labels/caf\udce9.txt", "", "is not UTF-8. Rename the file"),
    ],
    ids=["blank name", "file name"],
)
def test_a_yolo_set_that_would_be_misread_is_refused(tmp_path, name, content, message):
    write(tmp_path / "labels/a.txt", "0 .5 .5 .2 .2")
    write(tmp_path / name, content)
    _, (problem,) = read_dataset(tmp_path, val={"annotations": "labels"})
    assert (problem.severity, message in problem.message) == ("error", True)


@pytest.mark.parametrize(
    ("name", "content", "records"),
    [
        ("set/a.txt", "0 .5\n0 .5 .5 .2 .2\nx .5 .5 .1 .1", ["line 1", "line 3"]),
        ("set/a.xml", voc([("", (1, 1, 5, 5)), ("cat", (1, 1, 5, 5)), ("", (1, 1, 5, 5))]), ["object 1", "object 3"]),
        ("a.csv", f'{BOX_HEADER}\na,cat\n"a", "cat",0,1,0,1\na,cat,x,1,0,1', ["line 2", "line 4"]),
        (
            "a.json",
            coco(["cat"], [(None, 1, (1, 1, 5, 5)), (1, 1, (1, 1, 5, 5)), (1, None, (1, 1, 5, 5))]),
            ["annotations[0]", "annotations[2]"],
        ),
    ],
    ids=["yolo", "voc", "csv", "coco"],
)
def test_all_bad_records_of_a_file_are_listed_and_the_good_one_counted(tmp_path, name, content, records):
    write(tmp_path / name, content)
    dataset, problems = read_dataset(tmp_path, val={"annotations": name.split("/")[0]}, names=["cat"])
    assert [problem.record for problem in problems if problem.severity == "error"] == records
    assert dataset.splits["val"].boxes_per_label().tolist() == [1]


def test_yolo_pairs_files_despite_case_accents_and_stray_files(tmp_path):
    for label, name in (("café", "cafe\u0301.jpg"), ("IMG", "img.PNG")):
        write(tmp_path / f"set/{label}.txt", "0 .5 .5 .2 .2")
        picture(tmp_path / "set" / name, format="PNG")
    for stray in ("stray.xml", "stray.json", "classes.txt"):
        write(tmp_path / "set" / stray, "")
    write(tmp_path / "list.txt", "set/cafe\u0301.jpg\nset/img.PNG")
    for source in ("set", "list.txt"):
        dataset, problems = read_dataset(tmp_path, val={"annotations": source})
        assert (kinds(problems), len(dataset.splits["val"].boxes)) == ([("warning", "unnamed-classes")], 2)


def test_boxes_in_fractions_of_an_undecodable_image_are_dropped_aloud(tmp_path):
    for stem in "ab":
        write(tmp_path / f"set/{stem}.txt", "0 .5 .5 .2 .2")
    picture(tmp_path / "set/a.png")
    write(tmp_path / "set/b.png", "not an image")
    dataset, problems = read_dataset(tmp_path, val={"annotations": "set"}, names=["cat"])
    assert kinds(problems) == [("warning", "undecodable-image"), ("warning", "invalid-box")]
    assert listed(dataset.splits["val"]) == [("a.png", "cat", 40, 40, 20, 20)]


def whole_files():
    content = coco(["cat"], [(1, 1, (1, 2, 30, 40))] * 2)
    content["images"][0] |= {"neg_category_ids": [1], "not_exhaustive_category_ids": [1]}
    content["annotations"][0] |= {"bbox": None, "segmentation": {"size": [100, 100], "counts": [5, 5, 9990]}}
    content["annotations"][1] |= {"bbox": None, "segmentation": [[1, 2, 31, 2, 31, 42]]}
    shapes = '<polygon label="cat" points="1,2;3,4;5,1"/>'
    shapes += '<mask label="cat" rle="1, 3" left="4" top="7" width="2" height="2"/>'
    return {
        "a.json": json.dumps(content),
        "a.csv": f"{BOX_HEADER},IsGroupOf\na,cat,0,0.5,0,1,1\nb,cat,0,1,0.5,1,0",
        "a.xml": f'<annotations><image id="0" name="a" width="10" height="20">{shapes}</image></annotations>',
        "set/a.xml": voc([("cat", (1, 2, 30, 40))]),
        "set/a.txt": "0 0.5 0.5 0.2 0.2\n0 0.1 0.1 0.5 0.1 0.3 0.2",
    }


@pytest.mark.parametrize("name", whole_files())
@settings(max_examples=120)
@given(data=st.data())
def test_a_damaged_file_gives_sound_boxes_or_a_problem_and_never_a_crash(tmp_path_factory, name, data):
    words = re.split(r"([\w.]+)", whole_files()[name])
    for _ in range(data.draw(st.integers(1, 3))):
        damage = st.sampled_from(
            ["", "0", "-1", "1e400", "9" * 25, "NaN", "inf", "null", '"x"', "[]", "1,5", "\0", "é"]
        )
        words[2 * data.draw(st.integers(0, len(words) // 2 - 1)) + 1] = data.draw(damage)
    folder = tmp_path_factory.mktemp("damaged")
    write(folder / name, "".join(words))

    dataset, problems = read_dataset(folder, val={"annotations": name.split("/")[0]})

    assert all(problem.file.startswith(str(folder)) for problem in problems)
    if not any(problem.severity == "error" for problem in problems):
        xywh = dataset.splits["val"].boxes.xywh
        assert np.isfinite(xywh).all()
        assert (xywh[:, 2:] > 0).all()
