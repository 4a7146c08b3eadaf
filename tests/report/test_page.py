"""What report.html says about a label space and a model, in a real browser."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

from tests.report.looking import card, is_on_screen, titles
from tests.report.planted import HOSTILE, colour, write_sets
from tests.support import write
from unidist.data.labels import Label
from unidist.labelspace.space import partitioned_space
from unidist.parsing.csv_files import read_csv
from unidist.report import crops
from unidist.report.contents import Contents, Sample
from unidist.report.drawing import jpeg_bytes
from unidist.report.run_page import run_page
from unidist.storage import locate

pytestmark = pytest.mark.slow

CAT = Label("a", "1", "cat")
JPEG = jpeg_bytes(Image.new("RGB", (8, 2)))


@pytest.fixture
def page_of(open_page, tmp_path):
    """Opens the report of a label space that was not learned."""
    return lambda **parts: open_page(
        write(tmp_path / "report.html", run_page(Contents("run", partitioned_space([CAT]), **parts)))
    )


def cells(rows):
    return rows.evaluate_all("(rows) => rows.map((row) => [...row.cells].map((cell) => cell.innerText))")


def test_the_summary_gives_a_verdict_and_leads_to_each_part(page):
    assert page.locator("h1").inner_text() == "13 labels make 9 classes"
    assert page.locator(".verdict").inner_text().startswith("Look at 2 pairs of labels before you use")
    for link, heading in {
        "Start the review": "To review",
        "2 merged classes": "Merged classes",
        "0 parents": "Map",
        "on the data": "Data",
    }.items():
        page.locator("#summary").get_by_role("link", name=link).click()
        assert is_on_screen(page.get_by_role("heading", name=heading, exact=True)), link


@pytest.mark.parametrize(
    ("settings", "has_learnt", "verdict"),
    [
        ([], True, "No pair of labels is in doubt."),
        ([], False, "Do not rely on this label space"),
        (["unify.cost=rules"], True, "Your rules alone made this label space."),
    ],
)
def test_the_verdict_follows_the_evidence(unify, open_page, tmp_path, settings, has_learnt, verdict):
    write_sets(tmp_path, {"a": {"x": [1]}, "b": {"y": [1]}})
    for file in () if has_learnt else tmp_path.glob("*_head.json"):
        write(file, [found | {"bbox": [70, 70, 9, 9]} for found in json.loads(file.read_text())])
    assert open_page(unify(*settings)).locator(".verdict").inner_text().startswith(verdict)


def test_the_pairs_to_review_are_those_of_review_csv_with_their_crops_and_reasons(page, tmp_path):
    assert titles(page, "review") == ["rare and scarce", "a:nut and b:nut"]
    with (tmp_path / "run/review.csv").open() as table:
        rows = [(f"now: {row['decision']}", row["reason"]) for row in csv.DictReader(table)]
    shown = (page.locator(f"#review .{part}").all_inner_texts() for part in ("outcome", "reasons"))
    assert list(zip(*shown, strict=True)) == rows
    assert "a:rare has only 3 validation boxes" in rows[0][1]
    assert (tmp_path / "run/report.html").read_text().count("data:image/jpeg") == 13  # once, however often shown

    for member, kind in enumerate((2, 3)):  # Each strip shows its label's things.
        card(page, "review", "a:nut and b:nut").locator(".crops").nth(member).screenshot(path=tmp_path / "strip.png")
        middle = Image.open(tmp_path / "strip.png").convert("RGB").getpixel((crops.SIDE // 2,) * 2)
        assert middle == pytest.approx(colour(kind), abs=12)


def test_the_map_cost_shows_its_aps_and_suggests_parents(page):
    assert titles(page, "merges") == ["rare", "apple"]  # The doubtful one comes first.
    assert page.locator("#merges figure").first.locator("dt").all_inner_texts() == ["own AP", "cross AP", "merged AP"]
    assert titles(page, "relations") == ["animal and cat", "animal and dog"]
    assert "The detector of a:animal finds 100% of the boxes of b:cat" in page.locator("#relations").inner_text()


def test_each_witness_is_heard_and_an_absent_one_is_named(farm, no_pretrained_models, unify, open_page):
    page = open_page(unify("unify.cost=auto"))
    assert "So the labels' crops are not compared." in page.locator(".cautions").inner_text()
    page.fill("#first", "a:nut")
    reasons = card(page, "compared", "a:nut and b:nut").locator(".reasons li").all_inner_texts()
    assert {"heads", "names"} <= {reason.split()[1] for reason in reasons}, reasons


def test_the_map_leads_from_data_sets_to_classes_to_parents(farm, unify, open_page):
    page = open_page(unify("unify.parents={'c:dog': 'a:animal', 'a:rare': 'c:dog'}"))
    assert cells(page.locator(".map tr")) == [
        ["class", "a", "b", "c", "d", "a kind of"],
        ["apple", "apple", "gala", "windfall", "pippin", ""],
        ["animal", "animal", "", "", "", ""],
        ["↳ dog", "", "", "dog", "", "animal"],
        ["↳ rare", "rare", "scarce", "", "", "dog"],
    ]
    assert page.locator(".map .doubtful th").all_inner_texts() == ["↳ rare"]
    alone = [own.split("\n") for own in page.locator("#map .only").all_inner_texts()]
    assert alone == [["Only in a", "nut", "aeroplane"], ["Only in b", "nut", "cat", "airplane"]]
    page.locator(".map th").get_by_role("link", name="dog").click()  # Its card is not among the first few.
    assert is_on_screen(card(page, "alone", "dog").get_by_text("a kind of animal. includes rare."))


def test_names_stay_text_in_the_page_the_terminal_and_spreadsheets(cli, open_page, tmp_path):
    outcome = cli("report", write_sets(tmp_path, {name: {HOSTILE[index]: [1]} for index, name in enumerate("abcd")}))
    assert (outcome.code, f"Open {tmp_path}/run/report.html" in outcome.out) == (0, True), outcome.err
    page = open_page(tmp_path / "run/report.html")
    shown = [name.replace("\x1b", "\\x1b").replace("\x85", "\\x85") for name in HOSTILE]
    assert page.locator("#merges figcaption b").all_text_contents() == shown
    assert page.locator(".map td a").all_text_contents() == shown
    page.fill("#search", HOSTILE[0])
    assert page.locator("#hits").inner_text() == f"2 matches for “{HOSTILE[0]}”"
    assert (page.title(), page.locator("img").count()) == ("run · unidist", 0)
    assert ("\x1b" in outcome.out + outcome.err, "[red]$x$" in outcome.out) == (False, True)

    with (tmp_path / "run/labels.csv").open() as table:
        assert not [row for row in csv.reader(table) for cell in row if cell.startswith("=")]
    assert {row["name"] for _, row in read_csv(locate(tmp_path / "run/labels.csv"), ["id", "name"])} >= set(HOSTILE)


def test_a_trained_runs_report_has_its_figures(cli, release, open_page):
    assert cli("report", release / "run.yaml").code == 0
    page, scores = open_page(release / "run/report.html"), json.loads((release / "run/metrics.json").read_text())
    assert (len(titles(page, "merges")), titles(page, "alone")) == (4, ["nut"])
    pear = [scores[model]["orchard"]["classes"]["pear"] for model in ("partitioned", "merged", "unified")]
    (row,) = cells(page.locator("#by-class tr", has_text="orchard:pear"))
    assert [float(cell) for cell in row[3:]] == pytest.approx(
        [score[key] for score in pear for key in ("AP", "AP50")], abs=6e-4
    )
    assert [page.locator(part).count() for part in ("#training .chart", "#samples img", "#samples .doubt")] == [6, 9, 0]
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")


def test_the_lambda_chart_is_drawn_or_its_absence_is_explained(farm, unify, open_page, tmp_path):
    flat = open_page(unify()).locator("#lambda")
    assert (flat.locator(".chart").count(), "every lambda that was tried gives 9" in flat.inner_text()) == (0, True)

    write_sets(tmp_path, {"a": {"x": [1, 2, 3, 4]}, "b": {"y": [1, 2, 3, 5]}})  # Their merge has a cost.
    page = open_page(unify("unify.tau=0.8", "unify.lambda=0.01"))
    assert page.locator("h1").inner_text() == "2 labels make 2 classes"
    dot, tick = page.locator("#lambda .dot").bounding_box(), page.locator("#lambda .y", has_text="2").bounding_box()
    assert dot["y"] + dot["height"] / 2 == pytest.approx(tick["y"] + tick["height"] / 2, abs=2)


def test_empty_loss_charts_and_pictures_without_detections_are_explained(page_of):
    steps = np.arange(1.0, 41)
    losses = {"partitioned": {"step": steps, "class": 1 / steps, "box": 0 * steps}, "unified": {"step": steps[:0]}}
    page = page_of(losses=losses, samples=[Sample("a", JPEG, None), Sample("b", JPEG, 0.31), Sample("c", JPEG, 0.9)])
    assert page.locator("#training .legend").all_inner_texts() == ["class"]
    assert "It was not trained for any step" in page.locator("#training .grid").last.inner_text()
    assert [" ".join(own.split()) for own in page.locator("#samples figcaption").all_inner_texts()] == [
        *("a The model finds nothing here.", "b No box is drawn: the best scores 0.31.", "c"),
    ]


def test_a_label_space_that_was_not_learned_is_neither_judged_nor_marked(page_of):
    page = page_of()
    assert page.locator("h1").inner_text() == "1 label makes 1 class"
    assert "does not judge it" in page.locator(".verdict").inner_text()
    assert (page.locator("button:visible").count(), titles(page, "alone")) == (0, ["cat"])


def test_odd_data_neither_breaks_the_report_nor_passes_for_sound(unify, open_page, tmp_path):
    write_sets(tmp_path, {"a": {"x": [1], "wide": [3]}, "b": {"y": [2]}})
    content = json.loads((tmp_path / "a.json").read_text())
    content["annotations"][-1]["bbox"] = [3e9, 0, 1e5, 5]
    for image in content["images"]:
        image["file_name"] = f"old\\{image['file_name']}".upper()
    write(tmp_path / "a.json", content)
    page = open_page(unify(f"datasets.a.val.images={tmp_path}", "unify.force=[['a:x', 'b:y']]"))
    assert page.locator(".cautions li").all_inner_texts() == ["unify.force alone speaks for merging a:x, b:y."]
    assert (page.locator(".crops").count(), page.locator("#merges dd").all_inner_texts()[:2]) == (3, ["1.00", "0.00"])


@pytest.mark.parametrize("has_crops", [False, True], ids=["with another caution", "alone"])
def test_what_is_stale_comes_first_and_stands_out(page_of, has_crops):
    stale = ["model/ was made for <another> label space.", "metrics.json is of that model."]
    cautions = page_of(crops={CAT: JPEG} if has_crops else {}, stale=stale).locator(".cautions li")
    assert cautions.all_inner_texts()[:2] == stale
    weights = cautions.evaluate_all("(items) => items.map((item) => getComputedStyle(item).fontWeight)")
    assert weights == (["700", "700"] if has_crops else ["700", "700", "400"])
