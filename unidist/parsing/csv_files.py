"""CSV files, as spreadsheets really save them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import chain

from unidist.errors import InputError
from unidist.parsing.text import read_text
from unidist.storage.location import Location

_FORMULA = re.compile(r"(?![+-][\d.]+(e[+-]?\d+)?$)'*\s*[=+@-]")  # what a spreadsheet would run, and no plain number


def read_csv(source: Location, columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Return each row with its line number, as stripped cells by lower-case column name.

    The header is the first line that names all of `columns`, and it decides the delimiter.
    """
    lines = io.StringIO(read_text(source), newline=None).readlines()
    start, delimiter, header = find_header(lines, columns, source)
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for cells in reader:
            line = start + 1 + reader.line_num
            cells = [_as_it_was(cell.strip()) for cell in cells]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{source}, line {line}: the row has more cells than the header. "
                    f"Put quotes around a cell that holds '{delimiter}'."
                )
            if any(cells):
                rows.append((line, dict(zip(header, cells + [""] * len(header), strict=False))))
    except csv.Error as error:
        raise InputError(f"{source}, line {start + 1 + reader.line_num}: {error}.") from error
    return rows


def find_header(lines: list[str], columns: Sequence[str], source: Location) -> tuple[int, str, list[str]]:
    """Return its position, the delimiter, and the names in lower case."""
    for start, line in enumerate(lines[:20]):
        for delimiter in ",;\t|":
            header = [re.sub(r'^[\s"]+|[\s"]+$', "", cell).lower() for cell in line.split(delimiter)]
            if set(columns) <= set(header) and len(header) > 1:
                return start, delimiter, header
    raise InputError(f"{source}: found no header with the columns {', '.join(columns)}. Add one.")


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]], *, verbatim: bool = False) -> bytes:
    """Text that looks like a formula gets an apostrophe before it, unless only a program will read the file."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(row if verbatim else map(_as_text, row) for row in chain([header], rows))
    return text.getvalue().encode()


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _as_it_was(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
