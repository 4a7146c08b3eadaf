"""report.html in a real browser."""

import csv
import json

import numpy as np
import pytest
import yaml
from PIL import Image

from tests.support import class_members, coco, write
from unidist.data.labels import Label
from unidist.labelspace.space import partitioned_space
from unidist.parsing.csv_files import read_csv
from unidist.report import crops
from unidist.report.contents import Contents
from unidist.report.drawing import jpeg_bytes
from unidist.report.run_page import run_page
from unidist.storage import locate

pytestmark = pytest.mark.slow

HOSTILE = [
    '</script><img src=x onerror="document.title=1">',
    "=HYPERLINK(1)",
    "[red]$x$ {{7*7}} \x1b[2J ../é\u2028\U0001f34e",
]


def write_sets(folder, sets):
    """`sets` gives each label its kinds of thing. A kind is a colour, and a label's head finds exactly its kinds.

    Every set has the same images: twelve of each kind, but three of the kind 0.
    """
    count = 1 + max(kind for labels in sets.values() for kinds in labels.values() for kind in kinds)
    things = [(1 + 12 * (kind // 25) + copy, kind) for kind in range(count) for copy in range(12 if kind else 3)]
    images = things[-1][0]

    def box(kind):
        return [2 + kind % 5 * 20, 2 + kind % 25 // 5 * 20, 16, 16]

    for image in range(1, images + 1):
        canvas = Image.new("RGB", (100, 100), "grey")
        for kind in (kind for home, kind in things if home == image):
            canvas.paste(colour(kind), (*box(kind)[:2], *(side + 16 for side in box(kind)[:2])))
        canvas.save(folder / f"{image}.png")
    for name, labels in sets.items():
        label_of = {kind: label for label, kinds in enumerate(labels.values(), start=1) for kind in kinds}
        boxes = [(image, label_of[kind], box(kind)) for image, kind in things if kind in label_of]
        write(folder / f"{name}.json", coco(list(labels), boxes, images))
        found = [{"image_id": image, "category_id": label, "bbox": xywh, "score": 0.9} for image, label, xywh in boxes]
        write(folder / f"{name}_head.json", found)
    heads = {name: f"{name}_head.json" for name in sets}
    datasets = {name: {"val": {"annotations": f"{name}.json"}, "predictions": heads} for name in sets}
    return write(folder / "c.yaml", {"output": "run", "datasets": datasets, "unify": {"actors": 0}})


def colour(kind):
    return tuple(np.random.default_rng(kind).integers(256, size=3).tolist())


@pytest.fixture
def small(cli, tmp_path):
    sets = {
        "a": {"rare": [0], HOSTILE[0]: [1], "nut": [2], "animal": [4, 5, 6]},
        "b": {"scarce": [0], HOSTILE[1]: [1], "nut": [3], "cat": [4]},
        "c": {HOSTILE[2]: [1]},
    }
    config = write_sets(tmp_path, sets)
    outcome = cli("report", config)
    assert (outcome.code, f"Open {tmp_path}/run/report.html" in outcome.out) == (0, True), outcome.err
    return config, outcome


def titles(page, where):
    return page.locator(f"#{where} .card:visible h3").all_text_contents()


def test_doubts_come_first_then_near_misses_and_parents(small, open_page, tmp_path):
    page = open_page(tmp_path / "run/report.html")
    assert page.locator("h1").inner_text() == "9 labels make 6 classes"
    assert page.locator("h2").all_inner_texts()[:4] == [
        *("Doubtful merges", "Near misses", "Likely parents and children", "Other merges"),
    ]
    assert [titles(page, section) for section in ("doubtful", "near-misses", "relations")] == [
        *(["rare"], ["nut and nut"], ["animal over cat"]),
    ]
    assert page.locator("#doubtful figure").first.locator("dt").all_inner_texts() == ["own AP", "cross AP", "merged AP"]
    assert "The detector of a:animal finds 100% of the boxes of b:cat" in page.locator("#relations").inner_text()
    assert "a:rare has only 3 validation boxes" in page.locator("#doubtful").inner_text()
    assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True]

    for member, kind in enumerate((2, 3)):  # Each strip shows its label's things.
        page.locator("#near-misses .crops").nth(member).screenshot(path=tmp_path / "strip.png")
        middle = Image.open(tmp_path / "strip.png").convert("RGB").getpixel((crops.SIDE // 2,) * 2)
        assert middle == pytest.approx(colour(kind), abs=12)


def test_marks_give_rules_that_do_what_was_marked(cli, small, open_page, tmp_path):
    config, page = small[0], open_page(tmp_path / "run/report.html")
    assert page.locator("#rules").is_hidden()
    page.locator("#doubtful").get_by_text("Wrong").click()
    page.locator("#near-misses").get_by_text("Merge", exact=True).click()
    page.locator("#merges").get_by_text("Wrong").click()
    page.locator("#merges select").select_option(index=3)
    page.reload()

    def paste():
        lines = yaml.safe_load(page.locator("#rule-lines").input_value())
        assert cli("report", write(config, yaml.safe_load(config.read_text()) | lines)).code == 0
        return {members for members in class_members(tmp_path / "run/label_space.json") if len(members) > 1}

    pair = frozenset({f"a:{HOSTILE[0]}", f"b:{HOSTILE[1]}"})
    assert paste() == {frozenset({"a:nut", "b:nut"}), pair}

    page = open_page(tmp_path / "run/report.html")  # A change of mind undoes that one rule, and keeps the others.
    page.get_by_text("Clear the marks").click()
    page.locator("#merges .card", has_text="nut").get_by_text("Wrong").click()
    assert paste() == {pair}


def test_names_stay_text_in_the_page_the_terminal_and_spreadsheets(cli, small, open_page, tmp_path):
    page = open_page(tmp_path / "run/report.html")
    shown = [name.replace("\x1b", "\\x1b") for name in HOSTILE]
    assert page.locator("#merges figcaption b").all_text_contents() == shown
    assert page.title() == "run · unidist"
    assert ("\x1b" in small[1].out + small[1].err, "[red]$x$" in small[1].out) == (False, True)

    with (tmp_path / "run/labels.csv").open() as table:
        assert not [row for row in csv.reader(table) for cell in row if cell.startswith("=")]
    assert {row["name"] for _, row in read_csv(locate(tmp_path / "run/labels.csv"), ["id", "name"])} >= set(HOSTILE)


def test_a_thousand_classes_are_searched_and_fit_a_phone(cli, open_page, tmp_path):
    sets = {
        "a": {f"thing {kind}": [kind] for kind in range(1000)},
        "b": {f"Dingé {kind}": [kind] for kind in range(600)},
    }
    assert cli("report", write_sets(tmp_path, sets), "unify.bootstrap=0").code == 0
    assert (tmp_path / "run/report.html").stat().st_size < 10e6
    page = open_page(tmp_path / "run/report.html")

    assert len(titles(page, "merges")) == 12
    page.fill("#search", "dinge 599")
    assert (titles(page, "merges"), titles(page, "alone")) == (["thing 599"], [])
    page.fill("#search", "")
    page.get_by_text("Show all 599").click()
    assert len(titles(page, "merges")) == 599
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_the_demos_report_has_the_runs_figures(demo_run, open_page):
    page, scores = open_page(demo_run[0] / "report.html"), json.loads((demo_run[0] / "metrics.json").read_text())
    assert (len(titles(page, "merges")), titles(page, "alone"), titles(page, "near-misses")[-1]) == (
        4,
        ["nut"],
        "nut and nut",
    )
    pear = [scores[model]["orchard"]["classes"]["pear"] for model in ("partitioned", "merged", "unified")]
    cells = page.locator("#by-class tr", has_text="orchard:pear").locator("td").all_inner_texts()
    assert [float(cell) for cell in cells[3:]] == pytest.approx(
        [score[key] for score in pear for key in ("AP", "AP50")], abs=6e-4
    )
    assert [page.locator(f"#{section} img").count() for section in ("lambda", "training", "samples")] == [1, 2, 9]
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")


def test_odd_data_neither_breaks_the_report_nor_passes_for_sound(cli, open_page, tmp_path):
    config = write_sets(tmp_path, {"a": {"x": [1], "wide": [3]}, "b": {"y": [2]}})
    content = json.loads((tmp_path / "a.json").read_text())
    content["annotations"][-1]["bbox"] = [3e9, 0, 1e5, 5]
    for image in content["images"]:
        image["file_name"] = f"old\\{image['file_name']}".upper()
    write(tmp_path / "a.json", content)
    more = [f"datasets.a.val.images={tmp_path}", "unify.force=[['a:x', 'b:y']]"]
    outcome = cli("report", config, *more)
    assert outcome.code == 0, outcome.err
    page = open_page(tmp_path / "run/report.html")
    assert page.locator(".cautions li").all_inner_texts() == ["unify.force alone speaks for merging a:x, b:y."]
    assert (page.locator(".crops").count(), page.locator("#merges dd").all_inner_texts()[:2]) == (3, ["1.00", "0.00"])


@pytest.mark.parametrize("has_crops", [False, True], ids=["with another caution", "alone"])
def test_what_is_stale_comes_first_and_stands_out(open_page, tmp_path, has_crops):
    label = Label("a", "1", "cat")
    stale = ["model/ was made for <another> label space.", "metrics.json is of that model."]
    strips = {label: jpeg_bytes(Image.new("RGB", (8, 2)))} if has_crops else {}
    contents = Contents("run", partitioned_space([label]), crops=strips, stale=stale)
    cautions = open_page(write(tmp_path / "report.html", run_page(contents))).locator(".cautions li")
    assert cautions.all_inner_texts()[:2] == stale
    weights = cautions.evaluate_all("(items) => items.map((item) => getComputedStyle(item).fontWeight)")
    assert weights == (["700", "700"] if has_crops else ["700", "700", "400"])
