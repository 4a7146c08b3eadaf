"""Within one output, classes keep their ids and names. Rules also correct a label space that is given."""

import json
from itertools import combinations, permutations

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support import class_members, write
from unidist.data.labels import Label
from unidist.labelspace.renumbering import successors, with_earlier_ids
from unidist.labelspace.solve.corrections import with_rules
from unidist.labelspace.solve.rules import Rules
from unidist.labelspace.space import LabelSpace, name_classes

LABELS = [Label(dataset, str(index), f"{dataset}{index}") for dataset in "abc" for index in range(2)]


def classes(folder):
    content = json.loads((folder / "label_space.json").read_text())
    return [(own["name"], *(f"{m['dataset']}:{m['name']}" for m in own["members"])) for own in content["classes"]]


@st.composite
def spaces(draw):
    """Each data set's two labels go to two different ones of four classes."""
    places = [place for _ in "abc" for place in draw(st.permutations(range(4)))[:2]]
    groups = [tuple(label for label, own in enumerate(places) if own == place) for place in range(4)]
    return LabelSpace(name_classes([group for group in groups if group], LABELS))


@given(spaces(), spaces())
def test_no_order_of_the_classes_keeps_more_ids(earlier, space):
    def kept(order):
        return sum(order[old] == space.classes[new] for old, new in heirs.items() if old < len(order))

    heirs, renumbered = successors(earlier, space), with_earlier_ids(space, earlier).classes
    assert set(renumbered) == set(space.classes)
    assert kept(renumbered) == max(map(kept, permutations(space.classes)))
    for old, unified in enumerate(earlier.classes[: len(renumbered)]):
        if any(unified.members == other.members for other in space.classes):
            assert renumbered[old].members == unified.members


@given(spaces(), st.permutations(range(6)), st.sets(st.sampled_from(list(combinations(range(6), 2))), max_size=3))
def test_rules_hold_in_a_given_space_and_touch_no_other_class(space, order, forbidden):
    labels, pair = space.labels, tuple(sorted(order[:2]))
    forced = [pair] if labels[pair[0]].dataset != labels[pair[1]].dataset and pair not in forbidden else []
    rules = Rules(forced, sorted(forbidden))
    corrected = with_rules(space, rules)
    class_of = corrected.class_ids(labels)
    assert sorted(corrected.labels, key=str) == sorted(labels, key=str)
    assert all(class_of[one] == class_of[other] for one, other in forced)
    assert all(class_of[one] != class_of[other] for one, other in forbidden)
    assert all(len({label.dataset for label in each.members}) == len(each.members) for each in corrected.classes)
    assert len({each.name for each in corrected.classes}) == len(corrected.classes)
    named = {labels[label] for rule in (*forced, *forbidden) for label in rule}
    assert {each for each in space.classes if named.isdisjoint(each.members)} <= set(corrected.classes)
    assert with_rules(space, Rules()) == space


def test_another_order_of_the_data_sets_changes_nothing(pets):
    pets.unify()
    before = classes(pets.output)
    config = yaml.safe_load(pets.config.read_text())
    write(pets.config, config | {"datasets": dict(reversed(config["datasets"].items()))})
    pets.unify()
    assert classes(pets.output) == before
    assert "do not keep" not in pets.warnings


def test_a_data_set_that_is_added_in_front_moves_no_class(farm):
    old = {"a": {"cat": "c", "dog": "d"}, "b": {"hound": "d", "fox": "f"}}
    farm.plant(old)
    farm.unify()
    farm.plant({"new": {"boat": "b", "vixen": "f", "hound": "d"}} | old)
    farm.unify()
    assert classes(farm.output) == [
        ("cat", "a:cat"),
        ("dog", "a:dog", "b:hound", "new:hound"),
        ("fox", "b:fox", "new:vixen"),
        ("boat", "new:boat"),
    ]


def test_a_split_appends_a_class_and_a_merge_says_which_it_removes(pets):
    pets.unify()
    before = classes(pets.output)
    pets.unify("unify.forbid=[[a:cat, b:kitty], [b:kitty, c:puss]]")
    assert classes(pets.output) == [("cat", "a:cat", "c:puss"), *before[1:], ("kitty", "b:kitty")]
    assert "do not keep" not in pets.warnings

    pets.unify("unify.forbid=[[a:cat, b:kitty], [b:kitty, c:puss]]", "unify.force=[[a:dog, c:fox]]")
    assert [own[0] for own in classes(pets.output)] == ["cat", "dog", "kitty"]
    assert "2 'fox' is gone, 3 'kitty' is now 2 'kitty'" in pets.warnings


def test_a_name_from_a_rule_goes_with_the_rule(pets):
    pets.unify("unify.names={a:cat: feline}")
    pets.unify()
    assert classes(pets.output)[0][0] == "cat"


def test_an_export_follows_a_rule_that_is_taken_out_and_a_data_set_that_is_added(cli, pets):
    whole = yaml.safe_load(pets.config.read_text())
    write(pets.config, whole | {"unify": {"forbid": [["a:dog", "b:hound"]]}})
    pets.unify()
    write(pets.config, whole)
    assert cli("export", pets.config, "--output", pets.folder / "without").code == 0
    assert frozenset({"a:dog", "b:hound"}) in class_members(pets.folder / "without/label_space.json")

    pets.plant({"a": {"cat": "c", "dog": "d"}})
    pets.unify()
    pets.plant({"a": {"cat": "c", "dog": "d"}, "new": {"puss": "c"}})
    assert "it lacks new:puss" in cli("export", pets.config, "--output", pets.folder / "with").err
    assert frozenset({"a:cat", "new:puss"}) in class_members(pets.folder / "with/label_space.json")


TABLE = "class,a,b,c\nfeline,cat,kitty,\nbird,,,\ncanine,dog,hound,\nstray,,,puss\nfox,,,fox\n---,,,\n"
FELINE, BIRD, CANINE = ("feline", "a:cat", "b:kitty"), ("bird",), ("canine", "a:dog", "b:hound")
STRAY, FOX = ("stray", "c:puss"), ("fox", "c:fox")


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("force=[]", [FELINE, BIRD, CANINE, STRAY, FOX]),
        ("force=[[b:kitty, c:puss]]", [(*FELINE, "c:puss"), BIRD, CANINE, FOX]),
        ("forbid=[[a:dog, b:hound]]", [FELINE, BIRD, CANINE[:2], STRAY, FOX, ("hound", "b:hound")]),
        ("names={c:fox: bird}", [FELINE, ("bird", "c:fox"), CANINE, STRAY]),
        ("names={c:fox: vixen}", [FELINE, BIRD, CANINE, STRAY, ("vixen", "c:fox")]),
    ],
)
def test_rules_correct_a_table_whose_empty_row_keeps_its_id(pets, cli, rule, expected):
    settings = (f"label_space={write(pets.folder / 'table.csv', TABLE)}", f"unify.{rule}")
    assert cli("export", pets.config, *settings, "--output", pets.folder / "export").code == 0
    pets.unify(*settings)
    assert classes(pets.output) == classes(pets.folder / "export") == expected


def test_a_table_with_a_row_for_each_label_may_have_an_empty_class(pets):
    table = write(pets.folder / "table.csv", "dataset,label,class\n,,bird\na,cat,feline\n")
    pets.unify(f"label_space={table}")
    assert classes(pets.output)[:2] == [("bird",), ("feline", "a:cat")]
