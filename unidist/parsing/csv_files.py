"""Reading and writing CSV files, as spreadsheets really save them. `split_rows` is the one parser."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy  # noqa: F401  Before pyarrow, whose wheel would load a libstdc++ too old for conda's matplotlib.
import pyarrow as pa
import pyarrow.csv

from unidist.errors import SourceError
from unidist.parsing.text import LINE_END, read_text
from unidist.storage.location import Location

_DELIMITERS = ",;\t|"
_MOST_LINES_TO_HEADER = 20
_FORMULA = re.compile(r"(?![+-][\d.]+(e[+-]?\d+)?$)'*\s*[=+@-]")  # what a spreadsheet would run, and no plain number


@dataclass(frozen=True)
class Header:
    line: int  # counted from 1
    delimiter: str
    names: list[str]  # in lower case


def find_header(text: str, columns: Sequence[str], source: Location) -> Header:
    """Return the first line that names all of `columns`. A title may stand above it."""
    lines = re.split(LINE_END, text, maxsplit=_MOST_LINES_TO_HEADER)[:_MOST_LINES_TO_HEADER]
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS:
            names = [re.sub(r'^[\s"]+|[\s"]+$', "", cell).lower() for cell in line.split(delimiter)]
            if set(columns) <= set(names) and len(names) > 1:
                return Header(number, delimiter, names)
    raise SourceError(source, f"found no header with the columns {', '.join(columns)}. Add one.")


def split_rows(
    data: bytes, delimiter: str, width: int, source: Location, wanted: Iterable[int] = ()
) -> tuple[pa.Table, list[Any]]:
    """Return the rows of `width` cells as a table of text, and pyarrow's `InvalidRow` for each other row.

    `wanted` holds the positions of the columns to keep; by default all are kept. A blank line gives empty cells.
    """
    has_quotes = b'"' in data
    if has_quotes and b' "' in data:  # To pyarrow, a quote after a space opens no quoted cell.
        quoted_cell = rf'(?<![^\r\n{delimiter}]) *("[^"]*(?:""[^"]*)*")'
        data = re.sub(quoted_cell.encode(), rb"\1", data)
    names = [str(position) for position in range(width)]
    misfits: list[Any] = []

    def set_aside(row: Any) -> str:
        misfits.append(row)
        return "skip"

    try:
        table = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(column_names=names, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pa.csv.ConvertOptions(
                include_columns=[names[position] for position in wanted], column_types=dict.fromkeys(names, pa.string())
            ),
        )
    except pa.ArrowInvalid as error:
        raise SourceError(source, f"this is not CSV in UTF-8 ({error}). Save it as such.") from error
    return table, misfits


def read_csv(source: Location, columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Return each row that is not blank with its line number, as stripped cells by lower-case column name.

    The header is the first line that names all of `columns`, and it decides the delimiter.
    """
    text = read_text(source)
    header = find_header(text, columns, source)
    width = len(header.names)
    rows = []
    for line, cells in _numbered_rows(text, header.line, header.delimiter, width, source):
        if any(cells[width:]):
            cause = f"the row has more cells than the header. Put quotes around a cell that holds '{header.delimiter}'."
            raise SourceError(source, cause, f"line {line}")
        rows.append((line, dict(zip(header.names, map(_unguarded, cells), strict=False))))
    return rows


def read_headerless_csv(source: Location, width: int) -> list[tuple[int, list[str]]]:
    """Return each row that is not blank with its line number, as at least `width` stripped cells.

    The delimiter is the one that comes first on the most lines.
    """
    text = read_text(source)
    first_on_each_line = re.findall(rf"([{_DELIMITERS}])[^\r\n]*", text) or [","]
    delimiter, _ = Counter(first_on_each_line).most_common(1)[0]
    return _numbered_rows(text, 0, delimiter, width, source)


def _numbered_rows(
    text: str, skipped: int, delimiter: str, width: int, source: Location
) -> list[tuple[int, list[str]]]:
    """Parse all but the first `skipped` lines. Short rows are filled up, and a row has the number of its last line."""
    body = "\n".join(re.split(LINE_END, text)[skipped:]) + "\n"
    table, misfits = split_rows(body.encode(), delimiter, width, source)
    rows = table.to_pylist()
    for misfit in misfits:
        alone, _ = split_rows(f"{misfit.text}\n".encode(), delimiter, misfit.actual_columns, source)
        rows.insert(misfit.number - 1, alone.to_pylist()[0])
    numbered = []
    line = skipped
    for row in rows:
        line += 1 + sum(cell.count("\n") for cell in row.values())
        cells = [cell.strip() for cell in row.values()]
        if any(cells):
            numbered.append((line, cells + [""] * (width - len(cells))))
    return numbered


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]], *, verbatim: bool = False) -> bytes:
    """Return a CSV file. Text that looks like a formula gets an apostrophe before it, unless `verbatim` is set."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in chain([header], rows):
        writer.writerow(row if verbatim else map(_guarded, row))
    return text.getvalue().encode()


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
