"""Small CSV files, as spreadsheets really save them. `csv_columns` reads the large ones."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from unidist.errors import SourceError
from unidist.parsing.text import LINE_END, read_lines, read_text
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
    """Return the first line that names two columns or more, and all of `columns`. A title may stand above it."""
    lines = re.split(LINE_END, text, maxsplit=_MOST_LINES_TO_HEADER)[:_MOST_LINES_TO_HEADER]
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS:
            names = [re.sub(r'^[\s"]+|[\s"]+$', "", cell).lower() for cell in line.split(delimiter)]
            if set(columns) <= set(names) and sum(map(bool, names)) > 1:
                return Header(number, delimiter, names)
    wanted = f"the columns {', '.join(columns)}" if columns else "two columns or more"
    raise SourceError(source, f"found no header with {wanted}. Add one.")


def column_names(source: Location, columns: Sequence[str] = ()) -> list[str]:
    return find_header(read_text(source), columns, source).names


def read_csv(source: Location, columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Return each row that is not blank with its line number, as stripped cells by lower-case column name.

    The header is the first line that names all of `columns`, and it decides the delimiter.
    """
    text = read_text(source)
    header = find_header(text, columns, source)
    lines = io.StringIO(text, newline=None).readlines()[header.line :]
    width = len(header.names)
    rows = []
    for line, cells in _numbered_rows(lines, header.line, header.delimiter, source):
        if any(cells[width:]):
            cause = f"the row has more cells than the header. Put quotes around a cell that holds '{header.delimiter}'."
            raise SourceError(source, cause, f"line {line}")
        rows.append((line, dict(zip(header.names, map(_unguarded, cells + [""] * width), strict=False))))
    return rows


def read_headerless_csv(source: Location) -> Iterator[tuple[int, list[str]]]:
    """Yield each line that is not blank with its number, as stripped cells. Its delimiter is the first that it has."""
    for number, line in read_lines(source):
        delimiter = next((character for character in line if character in _DELIMITERS), ",")
        yield from _numbered_rows([line], number - 1, delimiter, source)


def _numbered_rows(lines: list[str], skipped: int, delimiter: str, source: Location) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not blank, each with the number of its last line. `skipped` lines come before `lines`."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield skipped + reader.line_num, cells
    except csv.Error as error:
        raise SourceError(source, f"{error}.", f"line {skipped + reader.line_num}") from error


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
