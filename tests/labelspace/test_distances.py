import numpy as np
import pytest

from tests.support import write
from unidist.labelspace.costs.distances import distortion_cost
from unidist.models.tasks import LogitProducts, Output

VECTORS = (
    "the 1 1 1 1\ncat 1 0 0 0\nkitty 0.96 0.28 0 0\ncat ! 0 0 0 9\nhot 0 0 3 0\ndog 0 0 0 4\nsausage 0 0 0.6 0.8\n"
)


@pytest.mark.parametrize("seed", range(5))
def test_distortion_is_equation_5(seed):
    logits = np.random.default_rng(seed).normal(-5, 1.5, (40, 3, 5)).astype(np.float32)
    outputs = [Output(image, np.zeros((20, 4), np.float32), part) for image, part in enumerate(np.split(logits, 2))]
    gathered = LogitProducts(0.05)(outputs)
    objects = logits[(1 / (1 + np.exp(-logits)) > 0.05).any(axis=(1, 2))].astype(float)
    assert 0 < len(objects) < 40
    groups = [(0, 3), (1, 2, 4), (0, 1, 2, 3, 4)]
    members = [objects[..., group] for group in groups]
    expected = [((group - group.mean(axis=2, keepdims=True)) ** 2).sum(axis=2).mean() / 2 for group in members]
    assert distortion_cost(gathered["products"] / gathered["count"])(groups) == pytest.approx(expected)


@pytest.fixture
def words(farm):
    farm.plant(
        {
            "a": {"Cat": "", "hot_dog": "", "Zorb": "", "quux": ""},
            "b": {"kitty": "", "sausage": "", "zorb": "", "blorp": ""},
        }
    )
    return (
        farm,
        "unify.cost=text",
        f"unify.vectors={farm.folder / 'glove.txt'}",
        "datasets.a.predictions=null",
        "datasets.b.predictions=null",
    )


@pytest.mark.parametrize(
    "content",
    [VECTORS, "\ufeff7 4\r\n\r\n" + VECTORS.replace("\n", "\r\n").replace("kitty", "Kitty")],
    ids=["glove", "word2vec"],
)
def test_the_text_cost_is_the_cosine_distance_of_names(words, content):
    farm, *settings = words
    write(farm.folder / "glove.txt", content)
    assert farm.unify(*settings) == ["a:Cat b:kitty", "a:Zorb b:zorb", "a:hot_dog b:sausage"]
    assert [float(row["cost"]) for row in farm.table("merge_costs.csv")] == pytest.approx([0.04, 0, 0])
    assert "match only themselves: a:Zorb, a:quux, b:zorb, b:blorp" in farm.warnings
    assert "a:Cat b:kitty" not in farm.unify(*settings, "unify.tau=0.03")
    explain = ("explain", farm.config, "a:Cat", "b:sausage", *settings)
    assert "text cost is 1.0000: more than tau, 0.03" in farm.cli(*explain).out
    assert "text cost is 1.0000: more than tau, 0.25" in farm.cli(*explain, "unify.tau=").out


@pytest.mark.parametrize("line", ["cat 1 0", "cat 1 0 x 0", "cat 1 0 nan 0"])
def test_a_bad_vector_is_refused(words, line):
    farm, *settings = words
    write(farm.folder / "glove.txt", f"the 1 1 1 1\n{line}\n")
    assert "glove.txt, line 2: should be a word and as many numbers" in farm.refusal(*settings)


def test_force_does_not_let_in_a_group_that_was_found_too_costly(farm):
    farm.plant({"a": {"p": ""}, "b": {"q": ""}, "c": {"r": ""}})
    vectors = write(farm.folder / "glove.txt", "p 0.9 0.436\nq 1 0\nr 0.9 -0.436\n")  # 0.1 from q, 0.38 apart
    settings = ("unify.cost=text", f"unify.vectors={vectors}", "unify.tau=0.15", "unify.lambda=0.3")
    assert farm.unify(*settings, "unify.force=[['a:p', 'b:q']]") == ["a:p b:q"]


def test_word_vectors_say_nothing_of_what_they_cannot_read(farm):
    firsts = ["red zorb", "केला", "ripe 🍎", "limit 30", "rh+", "ЛОШАДЬ", "blorp_cart"]
    seconds = ["red quux", "कील", "ripe 🍌", "limit 50", "rh-", "бык", "Blorp cart"]
    farm.plant({"a": dict.fromkeys(firsts, ""), "b": dict.fromkeys(seconds, "")})
    alike = [["red"], ["क", "ल"], ["ripe"], ["limit", "30", "50"], ["rh"], ["Лошадь", "бык"], ["cart"]]
    lines = [" ".join([word, *map(str, row)]) for row, words in zip(np.eye(7), alike, strict=True) for word in words]
    vectors = write(farm.folder / "glove.txt", "\n".join(lines))
    assert farm.unify("unify.cost=text", f"unify.vectors={vectors}") == ["a:blorp_cart b:Blorp cart", "a:ЛОШАДЬ b:бык"]
