"""Reading in pieces, and the cache. Small limits stand in for large files."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import coco, listed, picture, random_scene, read_dataset, write
from unidist.data.formats import cache
from unidist.parsing import text
from unidist.parsing.json_pieces import read_json_in_pieces
from unidist.storage import locate

values = st.recursive(
    st.none() | st.integers(-9, 9) | st.text('a"\\,[]{}:é'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('b"],', max_size=2), inner, max_size=3),
    max_leaves=8,
)


@given(
    st.dictionaries(st.text('k"[\\', max_size=2), values | st.lists(values)),
    st.integers(4, 40),
    st.sampled_from([None, 1]),
)
def test_pieces_add_up_to_the_whole(tmp_path_factory, content, size, indent):
    file = write(tmp_path_factory.mktemp("json") / "a.json", json.dumps(content, indent=indent, ensure_ascii=False))
    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "CHUNK_BYTES", size)
        for piece in read_json_in_pieces(locate(file), dict, "a test"):
            found |= {key: found[key] + value if key in found else value for key, value in piece.items()}
    assert found == content


@pytest.fixture
def scene(tmp_path):
    """One split in three formats, each with an empty box. The COCO file's later ids are text."""
    boxes, _ = random_scene(np.random.default_rng(3), classes=2, images=9)
    boxes.append((2, 1, [1, 1, 0, 5]))
    content = coco(["a", "b"], boxes, images=9)
    content["images"][0]["neg_category_ids"] = [2]
    content["annotations"][-2] |= {"id": "last", "image_id": str(boxes[-2][0]), "segmentation": [[0, 0, 9, 0, 9, 9]]}
    write(tmp_path / "a.json", json.dumps(dict(reversed(content.items())), indent=1))
    rows = [f"{i}.png,{k},{x / 100},{(x + w) / 100},{y / 100},{(y + h) / 100}" for i, k, (x, y, w, h), *_ in boxes]
    write(tmp_path / "a.csv", "\r\n".join(["ImageID,LabelName,XMin,XMax,YMin,YMax", "", *rows]))
    for image in range(1, 10):
        picture(tmp_path / f"images/{image}.png")
        lines = (
            f"{k - 1} {x / 99 + 0.2} {y / 99 + 0.2} {w / 99} {h / 99}" for i, k, (x, y, w, h), *_ in boxes if i == image
        )
        write(tmp_path / f"labels/{image}.txt", "\n".join(lines))
    return tmp_path


def everything(folder, source):
    dataset, problems = read_dataset(folder, val={"annotations": source})
    split = dataset.splits["val"]
    return listed(split), split.scoring_digest(), split.boxes.id.to_pylist(), split.boxes.mask.to_pylist(), problems


@pytest.mark.parametrize("source", ["a.json", "a.csv"])
def test_a_file_reads_the_same_in_pieces(scene, monkeypatch, source):
    whole = everything(scene, source)
    monkeypatch.setattr(text, "CHUNK_BYTES", 150)
    assert everything(scene, source) == whole
    assert "empty-box" in [problem.kind for problem in whole[-1]]


@pytest.mark.parametrize(("old", "new"), [('"last"', "last"), ('"last"', "[]")])
def test_an_error_in_a_later_piece_names_its_place_in_the_file(scene, monkeypatch, old, new):
    write(scene / "a.json", (scene / "a.json").read_text().replace(old, new))
    expected = read_dataset(scene, val={"annotations": "a.json"})[1]
    monkeypatch.setattr(text, "CHUNK_BYTES", 150)
    assert read_dataset(scene, val={"annotations": "a.json"})[1] == expected
    assert expected[0].severity == "error"


@pytest.fixture
def always_cached(monkeypatch, tmp_path_factory, caplog):
    """Returns how often a source has been parsed."""
    monkeypatch.setattr(cache, "_WORTH_BYTES", 0)
    monkeypatch.setenv("UNIDIST_CACHE", str(tmp_path_factory.mktemp("cache")))
    caplog.set_level("INFO", "unidist")
    return lambda: caplog.text.count("Reading ")


@pytest.mark.parametrize(
    ("source", "file", "old", "new"),
    [
        ("a.json", "a.json", '"a"', '"z"'),
        ("a.csv", "a.csv", "0.06", "0.07"),
        ("labels", "labels/2.txt", "0.05", "0.06"),
    ],
)
def test_a_source_is_parsed_once_and_again_after_a_change(scene, always_cached, source, file, old, new):
    first = everything(scene, source)
    assert (everything(scene, source), always_cached()) == (first, 1)

    write(scene / file, (scene / file).read_text().replace(old, new))
    assert (everything(scene, source) != first, always_cached()) == (True, 2)
    (entry,) = cache.cache_folder().files()

    stored = cache.cache_folder() / entry
    stored.write(stored.read()[:-20])
    assert (everything(scene, source)[0] != [], always_cached()) == (True, 3)


def test_a_cache_that_cannot_be_written_only_costs_time(scene, always_cached, monkeypatch, caplog):
    monkeypatch.setenv("UNIDIST_CACHE", str(scene / "a.csv"))
    assert everything(scene, "a.json")[0]
    assert "will be parsed again next time" in caplog.text


def test_s3_is_read_in_pieces_and_cached_too(scene, bucket, always_cached, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 1000)
    for name in locate(scene).files():
        (bucket / "set" / name).write((scene / name).read_bytes())
    for source in ("a.json", "a.csv", "labels"):
        expected, parsed = everything(scene, source)[:4], always_cached()
        assert [everything(f"{bucket}/set", source)[:4] for _ in range(2)] == [expected] * 2
        assert always_cached() == parsed + 1
