import json

import pytest

from tests.support import coco, listed, read_dataset, write
from unidist.data.formats.discovery import find_splits
from unidist.parsing import text
from unidist.parsing.xml_files import read_xml
from unidist.storage import locate

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]
FILES = {
    "train.json": json.dumps(coco(["café"], [(1, 1, (0, 0, 1, 1))]), ensure_ascii=False),
    "train.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\n1.png,café,0,1,0,1",
    "train.xml": """\n<?xml version="1.0" encoding="UTF-8"?><annotations><image id="1" name="1.png">
        <box label="café" xtl="0" ytl="0" xbr="1" ybr="1"/></image></annotations>""",
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", FILES)
def test_a_file_is_found_and_read_in_any_unicode_encoding(tmp_path, name, encoding):
    write(tmp_path / name, FILES[name].encode(encoding))
    assert find_splits(locate(tmp_path))["train"].config.annotations.name == name
    dataset, problems = read_dataset(tmp_path, val={"annotations": name})
    assert (problems, listed(dataset.splits["val"])) == ([], [("1.png", "café", 0, 0, 1, 1)])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_any_encoding_is_streamed_though_chunks_end_inside_characters(tmp_path, monkeypatch, encoding):
    content = "a é \N{CAT}\n" * 20
    monkeypatch.setattr(text, "CHUNK_BYTES", 7)
    chunks = list(text.utf8_chunks(locate(write(tmp_path / "a.txt", content.encode(encoding)))))
    assert b"".join(chunks) == content.encode()
    assert max(map(len, chunks)) < 14


def test_xml_is_read_in_the_code_page_that_it_declares(tmp_path):
    file = write(tmp_path / "a.xml", '<?xml version="1.0" encoding="windows-1252"?><a>café</a>'.encode("cp1252"))
    assert read_xml(locate(file)).text == "café"


def test_yolo_keypoints_are_told_from_a_polygon_in_utf16_too(tmp_path):
    write(tmp_path / "labels/a.txt", "0 .5 .5 .2 .2 .1 .1")
    write(tmp_path / "data.yaml", "names: [cat]\nkpt_shape: [1, 2]\n".encode("utf-16"))
    _, (problem,) = read_dataset(tmp_path, val={"annotations": "labels"})
    assert "rows end with keypoints" in problem.message
