"""Finding one's way in a report: the search, long tables, phones and dark mode."""

import json

import pytest

from tests.report.looking import PHONE, is_on_screen, press, resize, titles
from tests.report.planted import write_sets

pytestmark = pytest.mark.slow

# Returns the brightness of the page, and each text's contrast with what is behind it, as WCAG defines them.
_CONTRASTS = """() => {
    const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((own) => ((own / 255 + 0.055) / 1.055) ** 2.4)
        .reduce((sum, own, channel) => sum + own * [0.2126, 0.7152, 0.0722][channel], 0);
    const behind = (element) => {
        const colour = getComputedStyle(element).backgroundColor;
        return colour.startsWith("rgba") ? behind(element.parentElement) : light(colour);
    };
    const contrasts = [...document.querySelectorAll("nav *, main *")].filter((own) => own.innerText).map((own) => {
        const both = [light(getComputedStyle(own).color) + 0.05, behind(own) + 0.05];
        return Math.max(...both) / Math.min(...both);
    });
    return [behind(document.body), contrasts];
}"""


@pytest.fixture(params=["run", "sweep"])
def stored_page(request, cli, release, open_page):
    """The report of a trained run, or of a sweep."""
    command = {"run": ["report"], "sweep": ["uml", "sweep"]}[request.param]
    assert cli(*command, release / f"{request.param}.yaml").code == 0
    return open_page(release / request.param / "report.html")


def test_a_search_shows_its_hits_on_the_first_screen(page):
    resize(page, PHONE)
    page.evaluate("scrollTo(0, 2000)")
    page.fill("#search", "PIPPIN")
    assert page.locator("#hits").inner_text() == "2 matches for “PIPPIN”"
    assert page.locator("h2:visible").all_inner_texts() == ["Map", "Merged classes"]
    assert is_on_screen(page.locator(".map tbody tr:visible th"))
    page.fill("#search", "zeppelin")
    assert page.locator("main").inner_text() == "No matches for “zeppelin”"
    page.locator("nav").get_by_role("link", name="Map").click()  # A link ends the search.
    assert is_on_screen(page.get_by_role("heading", name="Map"))


def test_a_thousand_classes_are_searched_and_compared(unify, open_page, tmp_path):
    sets = {
        "a": {f"thing {kind}": [kind] for kind in range(1000)},
        "b": {f"Dingé {kind}": [kind] for kind in range(600)},
    }
    write_sets(tmp_path, sets)
    for image in tmp_path.glob("*.png"):  # Their crops would take most of the time.
        image.unlink()
    file = unify("unify.bootstrap=0")
    assert file.stat().st_size < 7e6
    page = open_page(file)

    assert len(titles(page, "merges")) == 8
    page.fill("#search", "dinge 599")
    assert (titles(page, "merges"), titles(page, "alone")) == (["thing 599"], [])
    page.fill("#search", "")
    page.fill("#first", "thing 599")
    assert "Merging [a:thing 599, b:Dingé 599] costs" in page.locator("#compared .reasons").first.inner_text()
    page.locator("#merges + .more").click()
    assert len(titles(page, "merges")) == 600


def test_a_long_table_keeps_its_header(unify, open_page, tmp_path):
    write_sets(tmp_path, {name: {f"{name}_long_name_{kind}": [kind] for kind in range(1, 41)} for name in "abc"})
    page = open_page(unify("unify.bootstrap=0"))
    for width, scrolled in ((1200, "html"), (390, "#map .scroll")):  # Too wide a table has a box of its own.
        resize(page, {"width": width, "height": 600})
        page.locator("nav").get_by_role("link", name="Map").click()
        page.locator(scrolled).evaluate("(box) => box.scrollBy(0, 600)")
        assert page.locator(".map tbody th").first.bounding_box()["y"] < 0
        assert is_on_screen(page.locator(".map thead th").first)
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_on_a_phone_nothing_overflows_and_the_bar_hides_no_heading(stored_page):
    resize(stored_page, PHONE)
    assert stored_page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    links = stored_page.locator("nav a").all()
    assert len(links) >= 3
    for link in reversed(links):
        link.click()
        assert is_on_screen(stored_page.locator(f"{link.get_attribute('href')} h2").first), link.inner_text()

    ticks = stored_page.locator(".axes span").evaluate_all("(all) => all.map((own) => own.getBoundingClientRect())")
    assert len(ticks) > 20
    assert all(tick["height"] >= 14 and tick["left"] >= 0 and tick["right"] <= PHONE["width"] for tick in ticks)


def test_on_a_phone_long_names_do_not_widen_the_page(unify, open_page, tmp_path):
    write_sets(tmp_path, {name * 40: {name * 120: [0]} for name in "ab"})
    page = open_page(unify())
    resize(page, PHONE)
    page.fill("#first", "aaa")
    press(page.locator("#compared"), "Same class")
    page.get_by_text("The file's text").click()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_the_page_follows_the_systems_dark_mode_and_stays_legible(stored_page):
    for scheme in ("light", "dark"):
        stored_page.emulate_media(color_scheme=scheme)
        brightness, contrasts = stored_page.evaluate(_CONTRASTS)
        assert (brightness < 0.1) == (scheme == "dark")
        assert min(contrasts) >= 4.5


def test_a_sweeps_chart_puts_each_accuracy_on_its_axis(cli, release, open_page):
    assert cli("uml", "sweep", release / "sweep.yaml").code == 0
    methods = json.loads((release / "sweep/sweep.json").read_text())["methods"]
    chart = open_page(release / "sweep/report.html").locator(".chart", has_text="test: unseen c")
    middles = "(all) => all.map((own) => own.getBoundingClientRect()).map((box) => (box.left + box.right) / 2)"
    left, *_, right = chart.locator(".x").evaluate_all(middles)
    low, *_, high = (float(text.removesuffix("%")) / 100 for text in chart.locator(".x").all_inner_texts())
    read = [low + (high - low) * (x - left) / (right - left) for x in chart.locator(".point").evaluate_all(middles)]
    assert dict(zip(chart.locator(".y").all_inner_texts(), read, strict=True)) == pytest.approx(
        {name: own["test"]["unseen c"]["accuracy"]["value"] for name, own in methods.items()}, abs=0.005
    )
