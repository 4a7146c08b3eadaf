"""CSV files of millions of rows, as Arrow columns, a piece at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from unidist.errors import InputError
from unidist.parsing.csv_files import find_header
from unidist.parsing.text import parse_number, utf8_chunks
from unidist.storage.location import Location

_HEADER_BYTES = 1 << 16
_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": -1}


Complain = Callable[[int, str], None]  # of a line, with the cause


def _refusing(source: Location) -> Complain:
    def refuse(line: int, cause: str) -> None:
        raise InputError(f"{source}, line {line}: {cause}")

    return refuse


@dataclass(frozen=True)
class Rows:
    """Some rows that are not blank, as text without spaces around it."""

    complain: Complain
    cells: pa.Table
    lines: NDArray[np.int64]

    def texts(self, name: str) -> pa.Array:
        column = self.cells[name].combine_chunks()
        self._refuse(name, pc.equal(column, ""), "is empty")
        return column

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN for an empty cell."""
        column = self.cells[name].combine_chunks()
        try:
            return column.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            numbers, faulty = np.full(len(column), np.nan), np.zeros(len(column), bool)
        for row, text in enumerate(column.to_pylist()):
            try:
                numbers[row] = parse_number(text or "nan")
            except ValueError:
                faulty[row] = True
        self._refuse(name, pa.array(faulty), "should be a number")
        return numbers

    def flags(self, name: str, *, may_be_unknown: bool = True) -> NDArray[np.bool_]:
        """An empty cell and -1 stand for unknown, which is False, as is a column that is not there."""
        if name not in self.cells.column_names:
            return np.zeros(len(self.lines), bool)
        column = self.cells[name].combine_chunks().dictionary_encode()
        values = np.array(list(map(_flag, column.dictionary.to_pylist())))[column.indices.to_numpy()]
        self._refuse(name, pa.array(~np.isin(values, (0, 1, -1) if may_be_unknown else (0, 1))), "should be 0 or 1")
        return values == 1

    def _refuse(self, name: str, faulty: pa.Array, cause: str) -> None:
        for row in pc.indices_nonzero(faulty).to_pylist():
            found = self.cells[name][row].as_py()
            detail = f", and is '{found[:80]}'" if found else ""
            self.complain(self.lines[row], f"{name} {cause}{detail}.")


def _flag(text: str) -> float:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else parse_number(text)
    except ValueError:
        return np.nan


def header_of(source: Location, required: Sequence[str]) -> list[str]:
    """The names of all columns, in lower case."""
    return find_header(_first_lines(source.read(_HEADER_BYTES)), required, source)[2]


def read_csv_columns(
    source: Location, required: Sequence[str], optional: Sequence[str] = (), complain: Complain | None = None
) -> Iterator[Rows]:
    """Names are in lower case. No cell may hold a line break. By default, the first fault raises `InputError`."""
    chunks, complain = utf8_chunks(source), complain or _refusing(source)
    text = next(chunks)
    start, delimiter, header = find_header(_first_lines(text), required, source)
    wanted = [name for name in (*required, *optional) if name in header]
    text, line = b"".join(re.split(rb"\r\n|\r|\n", text, maxsplit=start + 1)[start + 1 :]), start + 2
    for chunk in chain(chunks, [None]):
        cut = len(text) if chunk is None else text.rfind(b"\n") + 1 or text.rfind(b"\r") + 1
        if cut:
            cells, lines, line = _parse(text[:cut], delimiter, header, wanted, line, source, complain)
            yield Rows(complain, cells, lines)
        text = text[cut:] + (chunk or b"")


def _first_lines(data: bytes) -> list[str]:
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return re.split(r"\r\n|\r|\n", data[:_HEADER_BYTES].decode(encoding, errors="replace"))


def _parse(
    text: bytes,
    delimiter: str,
    header: list[str],
    wanted: list[str],
    first_line: int,
    source: Location,
    complain: Complain,
) -> tuple[pa.Table, NDArray[np.int64], int]:
    """Return the rows that are not blank, their lines, and the next line."""
    odd: list[Any] = []  # rows with too many or too few cells

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    try:
        table = pa.csv.read_csv(
            pa.BufferReader(text),
            pa.csv.ReadOptions(column_names=header, use_threads=False),
            pa.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=set_aside),
            pa.csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{source}: this is not CSV in UTF-8 ({error}). Save it as such.") from error
    for row in (row for row in odd if row.text.strip(f' \t"{delimiter}')):
        cause = f"the row has {row.actual_columns} cells, and the header {len(header)}."
        complain(first_line + row.number - 1, f"{cause} Put quotes around a cell that holds '{delimiter}'.")
    end = first_line + len(table) + len(odd)
    lines = np.delete(np.arange(first_line, end), [row.number - 1 for row in odd])
    table = pa.table({name: pc.utf8_trim(table[name], ' \t"\xa0') for name in wanted})
    filled = np.any([pc.not_equal(column, "").to_numpy() for column in table.columns], axis=0)
    return table.filter(filled), lines[filled], end
