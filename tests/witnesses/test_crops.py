"""The crops' witness, on planted embeddings."""

from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest

from tests.witnesses.planted import decide, labels_of, plant, unit
from unidist.labelspace.witnesses.appearance import Appearance, CropEmbeddings
from unidist.labelspace.witnesses.votes import best_alternatives
from unidist.labelspace.witnesses.voting import collect_votes

NUMBERED = {"a": {"1": "c", "2": "d", "3": "x"}, "b": {"1": "d", "2": "y", "3": "c"}}
RIGHT = ["a:1 b:3", "a:2 b:1"]


def verdict(sets, settings=None, **planting):
    labels, crops = plant(sets, **planting)
    return decide(labels, collect_votes(labels, crops, None), **(settings or {}))


@pytest.mark.parametrize("seed", range(5))
def test_similarity_is_the_mean_cosine_between_images_over_that_within_each_label(seed):
    random = np.random.default_rng(seed)
    label, image = random.integers(3, size=90), random.integers(8, size=90)
    crops = CropEmbeddings(label, image, np.full(90, 100.0), unit(random.normal(1, 1, (90, 6))))
    views = [
        [crops.vector[(label == own) & (image == number)].mean(axis=0) for number in set(image[label == own])]
        for own in range(3)
    ]
    within = [np.mean([one @ other for one, other in permutations(own, 2)]) for own in views]
    similarity = Appearance.of(crops, 3).similarity
    for first, second in permutations(range(3), 2):
        between = np.mean([one @ other for one, other in product(views[first], views[second])])
        assert similarity[first, second] == pytest.approx(between / np.sqrt(within[first] * within[second]))


@pytest.mark.parametrize("seed", range(5))
def test_the_best_alternative_is_the_best_other_partner_of_either_label(seed):
    labels, random = labels_of({"a": "pqr", "b": "st", "c": "u"}), np.random.default_rng(seed)
    similarity = random.integers(1, 6, (6, 6)) / 5
    similarity = np.minimum(similarity, similarity.T)

    def best_besides(label, partner):
        others = [own for own in range(6) if own != partner and labels[own].dataset == labels[partner].dataset]
        return max(similarity[label, others], default=0)

    expected = [[max(best_besides(one, other), best_besides(other, one)) for other in range(6)] for one in range(6)]
    assert best_alternatives(similarity, labels).tolist() == expected


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "hardship",
    [{}, {"look": 0.5}, {"images": {"a:1": 4, "a:3": 4}}, {"tiny": ["a:1", "a:3", "b:2"]}],
    ids=["none", "each set has its look", "four boxes", "blurred"],
)
def test_crops_alone_find_the_planted_pairs_and_no_others(hardship, seed):
    found = verdict(NUMBERED, seed=seed, **hardship)
    assert (found.merged, found.parents) == (RIGHT, set())


def test_many_crops_of_two_images_say_nothing():
    labels, crops = plant(NUMBERED)
    votes = collect_votes(labels, replace(crops, image=np.where(crops.label == 0, crops.image % 2, crops.image)), None)
    assert decide(labels, votes).merged == ["a:2 b:1"]
    assert votes.statements(0, 5)[0] == "the crops say nothing, since a:1 is seen in fewer than 3 images"


def test_no_lambda_merges_labels_that_nobody_has_a_word_on():
    found = verdict({"a": {"1": "c"}, "b": {"1": "d"}}, {"lambda": 5, "tau": 5}, images={"a:1": 0})
    assert found.merged == []


def test_the_crops_overrule_a_name_that_lies_and_the_pair_is_listed():
    found = verdict({"a": {"person": "h", "hat": "t"}, "b": {"head": "h", "person": "p", "helmet": "t"}})
    assert found.merged == ["a:hat b:helmet", "a:person b:head"]
    assert ("a:person", "b:person", False) in found.unsure


def test_pairs_that_all_witnesses_agree_on_are_not_listed():
    found = verdict({"a": {"cat": "c", "dog": "d"}, "b": {"Dog": "d", "CAT": "c", "fox": "f"}})
    assert (found.merged, found.unsure) == (["a:cat b:CAT", "a:dog b:Dog"], [])


ZOO = {"a": {"animal": "cd", "car": "v"}, "b": {"cat": "c", "dog": "d", "auto": "v", "tree": "t"}, "c": {"cat": "c"}}


@pytest.mark.parametrize("seed", range(5))
def test_a_parent_is_found_and_merges_with_no_child(seed):
    found = verdict(ZOO, seed=seed)
    assert found.merged == ["a:car b:auto", "b:cat c:cat"]
    assert found.parents == {("cat", "animal"), ("dog", "animal")}


def test_rules_overrule_a_learned_parent():
    assert verdict(ZOO, {"forbid_parents": {"b:dog": "a:animal"}}).parents == {("cat", "animal")}
    assert "a:animal b:dog" in verdict(ZOO, {"force": [["a:animal", "b:dog"]]}).merged


def test_a_rule_settles_a_doubt():
    sets = {"a": {"person": "h", "hat": "t"}, "b": {"head": "h", "person": "p", "helmet": "t"}}
    assert ("a:person", "b:person", False) not in verdict(sets, {"forbid": [["a:person", "b:person"]]}).unsure


def test_thirty_data_sets_are_unified_with_few_groups_costed():
    things = "abcdefghijklmnopqrst"
    found = verdict({f"set{number}": {str(at): thing for at, thing in enumerate(things)} for number in range(30)})
    assert found.merged == sorted(" ".join(f"set{number}:{at}" for number in range(30)) for at in range(20))
