"""Correcting a label space in a real browser: marks, the rules file, and the classes that come of it."""

import json

import pytest
import yaml
from playwright.sync_api import expect

from tests.report.looking import IS_UNCOVERED, PHONE, card, compare, is_on_screen, press, resize, settle, titles
from tests.report.planted import HOSTILE, write_sets
from tests.support import class_members, write
from unidist.data.labels import Label
from unidist.labelspace.settings import RulesFile
from unidist.labelspace.solve.rules import resolve_rules

pytestmark = pytest.mark.slow

RARE = frozenset({"a:rare", "b:scarce"})
APPLES = frozenset({"a:apple", "b:gala", "c:windfall", "d:pippin"})
NUTS = frozenset({"a:nut", "b:nut"})


@pytest.fixture
def solve(unify, tmp_path):
    """Saves a page's rules file, runs `unify` with it, and returns the merged classes."""

    def run(page, *overrides):
        with page.expect_download() as download:
            press(page, "Save the rules file")
        file = tmp_path / download.value.suggested_filename
        download.value.save_as(file)
        unify(f"unify.rules={file}", *overrides)
        return {members for members in class_members(tmp_path / "run/label_space.json") if len(members) > 1}

    return run


def parent_links(folder):
    classes = json.loads((folder / "run/label_space.json").read_text())["classes"]
    return {(own["name"], classes[parent]["name"]) for own in classes for parent in own.get("parents", ())}


def listed_marks(page):
    return page.locator("#mark-list li > :first-child").all_text_contents()


def test_any_label_shows_its_nearest_ones_with_crops_and_reasons(page):
    page.locator("#map").get_by_role("link", name="cat", exact=True).click()
    nearest = page.locator("#compared .card").first
    expect(nearest.locator("h3")).to_have_text("cat and animal")
    assert is_on_screen(nearest.locator("h3"))
    assert (len(titles(page, "compared")), nearest.locator(".crops:visible").count()) == (5, 2)
    assert "On the 12 boxes of b:cat (own AP 1.000), a:animal has AP" in nearest.inner_text()

    page.fill("#first", "AEROPL")  # No head finds these, so the spelling decides what is near.
    assert titles(page, "compared")[0] == "aeroplane and airplane"
    assert "now: apart" in nearest.inner_text()
    assert "The pair has no evidence" in nearest.inner_text()
    page.fill("#first", "zeppelin")
    assert page.locator("#compared").inner_text() == "No label is called “zeppelin”."


def test_marks_become_a_file_and_the_file_becomes_classes_and_parents(page, solve, tmp_path):
    press(card(page, "review", "rare and scarce"), "Different things")
    press(card(page, "review", "a:nut and b:nut"), "Same class")
    press(compare(page, "aeroplane", "airplane"), "Same class")
    press(compare(page, "b:cat", "a:animal"), "animal includes cat")
    page.reload()
    assert solve(page) == {APPLES, NUTS, frozenset({"a:aeroplane", "b:airplane"})}
    assert parent_links(tmp_path) == {("cat", "animal")}

    page.reload()  # What is settled is not asked again.
    assert (titles(page, "review"), page.locator("#mark-count").text_content()) == ([], "")
    assert page.locator("#mark-list .facts").all_text_contents() == ["in rules.yaml"] * 4


def test_a_change_of_mind_drops_one_rule_of_the_file_and_keeps_the_others(farm, unify, open_page, solve, tmp_path):
    rules = {"force": [sorted(NUTS)], "forbid": [sorted(RARE)], "names": {"a:apple": "fruit"}}
    rules["parents"] = {"b:cat": ["a:animal"], "c:dog": ["a:animal"]}
    page = open_page(unify(f"unify.rules={write(tmp_path / 'mine.yaml', rules)}"))
    press(card(page, "merges", "nut"), "All apart")
    press(page.locator("#mark-list li", has_text="c:dog is a kind of a:animal"), "Remove")
    assert solve(page) == {APPLES}
    assert yaml.safe_load((tmp_path / "mine.yaml").read_text())["names"] == rules["names"]
    assert parent_links(tmp_path) == {("cat", "animal")}


def test_a_learned_parent_can_be_refused(farm, no_pretrained_models, unify, open_page, solve, tmp_path):
    page = open_page(unify("unify.cost=auto"))
    assert parent_links(tmp_path) == {("cat", "animal"), ("dog", "animal")}
    kin = card(page, "relations", "animal and dog")
    assert "now: animal includes dog" in kin.inner_text()
    press(kin, "Different things")
    solve(page, "unify.cost=auto")
    assert parent_links(tmp_path) == {("cat", "animal")}


def test_take_out_keeps_the_rest_together(page, solve):
    taken = {"a:apple", "c:windfall"}
    for label in sorted(taken):
        press(page, f"Take out {label}")
    assert solve(page, "unify.cost=rules") == {APPLES - taken}  # Only a rule can have joined these,
    assert APPLES - taken in solve(page)  # and only a rule can keep the others out.


def test_a_mark_replaces_those_that_contradict_it_and_says_so(page, solve):
    press(card(page, "merges", "apple"), "Right")
    pair = compare(page, "a:apple", "b:gala")
    press(pair, "Different things")
    assert "This replaces “a:apple, b:gala, c:windfall and d:pippin are one" in pair.get_by_role("alert").inner_text()
    assert listed_marks(page) == ["a:apple and b:gala stay apart"]
    assert not [members for members in solve(page) if members >= {"a:apple", "b:gala"}]
    press(page, "Undo")
    assert APPLES in solve(page)


def test_a_mark_that_cannot_hold_is_refused_with_the_reason(farm, unify, open_page):
    page = open_page(unify("unify.forbid=[['a:nut', 'b:nut']]"))
    for second, refusal in (("b:nut", "Change the config's rules first."), ("a:apple", "one label of each data set")):
        pair = compare(page, "a:nut", second)
        press(pair, "Same class")
        assert refusal in pair.get_by_role("alert").inner_text()
    assert page.locator("#rule-text").text_content() == "format: 1\n"


_CLICK_AT_RANDOM = """(references) => {
    let seed = 1;
    const any = (items) => items[(seed = (seed * 48271) % 2147483647) % items.length];
    const kinds = [...Array(8).fill("#compared button"), "#merges button", "#merges button", "#undo", "#clear"];
    return Array.from({ length: 300 }, () => {
        for (const id of ["first", "second"]) {
            document.getElementById(id).value = any(references);
            document.getElementById(id).dispatchEvent(new Event("input"));
        }
        any(document.querySelectorAll(any(kinds))).click();
        return [document.getElementById("rule-text").textContent, document.querySelector(".notice") !== null];
    });
}"""


def test_no_sequence_of_marks_gives_rules_that_are_refused(unify, open_page, tmp_path):
    sets = {name: {"x": [1], "y": [2]} for name in "abcd"}
    write_sets(tmp_path, sets)
    fixed = {"forbid": [["a:x", "b:y"]], "parents": {"c:x": ["d:y"]}, "names": {"a:x": "one", "b:y": "other"}}
    saved = {"force": [["a:y", "b:x", "c:y"]], "parents": {"d:x": ["a:x"]}, "forbid_parents": {"b:x": ["d:y"]}}
    settings = fixed | {"rules": str(write(tmp_path / "rules.yaml", saved))}
    page = open_page(unify(*(f"unify.{key}={json.dumps(value)}" for key, value in settings.items())))
    labels = [Label(dataset, name, name) for dataset in sets for name in sets[dataset]]
    files, clashes = zip(*page.evaluate(_CLICK_AT_RANDOM, [f"{own.dataset}:{own.id}" for own in labels]), strict=True)
    assert min(len(set(files)), sum(clashes)) > 60
    for text in set(files):
        resolve_rules({"unify.": RulesFile(**fixed), "": RulesFile(**yaml.safe_load(text))}, labels)


def test_names_survive_the_rules_file(unify, open_page, solve, tmp_path):
    write_sets(tmp_path, {name: {HOSTILE[index]: [index + 1]} for index, name in enumerate("abcd")})
    page = open_page(unify())
    for link, other in ((0, "b:"), (2, "d:")):
        page.locator("#map li a").nth(link).click()
        settle(page)
        page.fill("#second", other)
        press(page.locator("#compared"), "Same class")
    page.locator("#map li a").nth(3).click()  # This name has a line break, which no text field holds.
    settle(page)
    page.fill("#second", "a:<")
    press(page.locator("#compared"), f"{HOSTILE[0]} includes {HOSTILE[3]}")
    references = [f"{dataset}:{name}" for dataset, name in zip("abcd", HOSTILE, strict=True)]
    assert page.title() == "run · unidist"
    assert solve(page) == {frozenset(references[:2]), frozenset(references[2:])}
    assert len(parent_links(tmp_path)) == 1


def test_two_tabs_share_their_marks(page, open_page, solve, tmp_path):
    other = open_page(tmp_path / "run/report.html")
    press(card(page, "merges", "rare"), "All apart")
    expect(card(other, "merges", "rare").get_by_role("button", pressed=True)).to_have_text("All apart")
    press(card(other, "review", "a:nut and b:nut"), "Same class")
    expect(page.locator("#mark-count")).to_have_text("2")
    assert solve(page) == {APPLES, NUTS}


def test_a_tab_from_before_a_run_does_not_lose_the_saved_rules(page, open_page, solve, tmp_path):
    press(card(page, "review", "a:nut and b:nut"), "Same class")
    solve(page)
    open_page(tmp_path / "run/report.html")
    expect(page.locator("#mark-list .facts")).to_have_text("in rules.yaml")
    press(card(page, "merges", "rare"), "All apart")
    assert solve(page) == {APPLES, NUTS}


def test_clear_can_be_undone(page):
    press(card(page, "merges", "rare"), "Right")
    press(page, "Take out b:gala")
    before = listed_marks(page)
    press(page, "Clear the marks")
    assert (len(before), listed_marks(page), page.locator(".marked").count()) == (2, [], 0)
    press(page, "Undo")
    page.reload()
    assert (listed_marks(page), page.locator(".marked").count()) == (before, 2)


def test_marked_cards_are_found_again(unify, open_page, tmp_path):
    write_sets(tmp_path, {name: {f"{name}{kind}": [kind] for kind in range(1, 13)} for name in "ab"})
    page = open_page(unify())
    assert "a12" not in titles(page, "merges")
    press(page, "Show all 12")
    press(card(page, "merges", "a12"), "All apart")
    press(compare(page, "a:a3", "b:b4"), "a3 includes b4")
    page.reload()
    for mark, found in (("stay apart", card(page, "merges", "a12")), ("a kind of", page.locator("#compared .card"))):
        page.locator("#mark-list li", has_text=mark).get_by_role("link", name="Show").click()
        assert is_on_screen(found.get_by_role("button", pressed=True))


def test_the_rules_box_closes_and_nothing_covers_the_focused_button(page):
    resize(page, PHONE)
    press(page, "Take out b:gala")
    page.get_by_text("The file's text").click()
    assert page.locator("#rule-text").inner_text().startswith("format: 1\nforce:")
    focused = []
    for _ in range(page.locator("main :is(a, button, input):visible").count()):
        page.keyboard.press("Shift+Tab")
        focused.append(page.evaluate(f"[document.activeElement.textContent, ({IS_UNCOVERED})(document.activeElement)]"))
    assert ["Take out", True] in focused
    assert [text for text, is_uncovered in focused if not is_uncovered] == []
    page.get_by_text("The file's text").click()
    assert page.locator("#rule-text").is_hidden()
