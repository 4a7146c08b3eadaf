import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write
from unidist.errors import SourceError
from unidist.parsing.csv_files import csv_bytes, read_csv, read_headerless_csv
from unidist.storage import locate

cells = st.text('a ,;"\né', max_size=4)


@given(st.lists(st.lists(cells, max_size=3), max_size=5), st.sampled_from(",;\t"), st.sampled_from(["", " "]))
def test_rows_and_line_numbers_are_those_of_pythons_reader(tmp_path_factory, rows, delimiter, space):
    def written(cell):
        return space + (cell if cell.isalpha() else '"' + cell.replace('"', '""') + '"')

    lines = ["A title", delimiter.join("xyz"), *(delimiter.join(map(written, row)) for row in rows)]
    text = "\n".join(lines)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    stripped = [(reader.line_num, [cell.strip() for cell in row]) for row in reader][2:]
    expected = [(line, dict(zip("xyz", [*row, "", ""], strict=False))) for line, row in stripped if any(row)]
    assert read_csv(locate(write(tmp_path_factory.mktemp("csv") / "a.csv", text)), ["x"]) == expected


def test_a_long_row_is_refused_unless_the_rest_is_empty(tmp_path):
    file = locate(write(tmp_path / "a.csv", 'x,y\r\n1,"two\r\nlines",,\r\n1,2,3\r\n'))
    with pytest.raises(SourceError, match="more cells than the header") as raised:
        read_csv(file, ["x"])
    assert raised.value.record == "line 4"


def test_quoted_line_breaks_are_read_in_a_file_of_several_of_pyarrows_blocks(tmp_path):
    cell = "line\n" * 200 + "end"
    file = locate(write(tmp_path / "a.csv", csv_bytes(["x", "y"], [[1, cell]] * 3000)))
    assert read_csv(file, ["x"]) == [(1 + 201 * row, {"x": "1", "y": cell}) for row in range(1, 3001)]


def test_a_formula_is_guarded_in_the_file_and_read_as_it_was(tmp_path):
    names = ["=1+1", "'=1", "-1.5", "'tis"]
    content = csv_bytes(["id", "name"], enumerate(names))
    assert content == b"id,name\n0,'=1+1\n1,''=1\n2,-1.5\n3,'tis\n"
    assert [row["name"] for _, row in read_csv(locate(write(tmp_path / "a.csv", content)), ["name"])] == names


def test_without_a_header_each_line_has_its_own_delimiter(tmp_path):
    file = locate(write(tmp_path / "a.csv", 'LabelName,Name\n\na;Cat, house\nb\t"Dog\nc|Eel|more'))
    assert list(read_headerless_csv(file)) == [
        (1, ["LabelName", "Name"]),
        (3, ["a", "Cat, house"]),
        (4, ["b", "Dog"]),
        (5, ["c", "Eel", "more"]),
    ]
