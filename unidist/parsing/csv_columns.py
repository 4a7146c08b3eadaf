"""CSV files of millions of rows, as Arrow columns, a piece at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from unidist.errors import SourceError
from unidist.parsing.csv_files import Header, find_header
from unidist.parsing.text import LINE_END, parse_number, read_start, utf8_chunks
from unidist.storage.location import Location

_HEADER_BYTES = 1 << 16
_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": -1}


Complain = Callable[[int, str], None]  # takes a line number and what is wrong there


def _refusing(source: Location) -> Complain:
    def refuse(line: int, cause: str) -> None:
        raise SourceError(source, cause, f"line {line}")

    return refuse


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of a file, without the blank ones. Cells are stripped text."""

    complain: Complain
    cells: pa.Table
    lines: NDArray[np.int64]

    def texts(self, name: str) -> pa.Array:
        """Return a column, and complain of its empty cells."""
        column = self.cells[name].combine_chunks()
        self._refuse(name, pc.equal(column, ""), "is empty")
        return column

    def numbers(self, name: str) -> NDArray[np.float64]:
        """Return a column as numbers, with NaN for an empty cell."""
        column = self.cells[name].combine_chunks()
        try:
            return column.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            numbers = np.full(len(column), np.nan)
            faulty = np.zeros(len(column), bool)
        for row, text in enumerate(column.to_pylist()):
            try:
                numbers[row] = parse_number(text or "nan")
            except ValueError:
                faulty[row] = True
        self._refuse(name, pa.array(faulty), "should be a number")
        return numbers

    def flags(self, name: str, *, may_be_unknown: bool = True) -> NDArray[np.bool_]:
        """Return a column as booleans. Unknown values are False: an empty cell, -1, or a missing column."""
        if name not in self.cells.column_names:
            return np.zeros(len(self.lines), bool)
        column = self.cells[name].combine_chunks().dictionary_encode()
        values = np.array(list(map(_flag, column.dictionary.to_pylist())))[column.indices.to_numpy()]
        allowed = (0, 1, -1) if may_be_unknown else (0, 1)
        self._refuse(name, pa.array(~np.isin(values, allowed)), "should be 0 or 1")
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


def header_of(source: Location, required: Sequence[str]) -> Header:
    """Return a file's header, without reading all of the file."""
    return find_header(read_start(source, _HEADER_BYTES), required, source)


def read_csv_columns(
    source: Location, required: Sequence[str], optional: Sequence[str] = (), complain: Complain | None = None
) -> Iterator[Rows]:
    """Yield the named columns, a piece of the file at a time. Names are in lower case; no cell may hold a line break.

    Without `complain`, the first fault raises `SourceError`.
    """
    complain = complain or _refusing(source)
    header = header_of(source, required)
    width = len(header.names)
    wanted = [name for name in (*required, *optional) if name in header.names]
    first_line = header.line + 1
    for data in _whole_lines(source, header.line):
        table, misfits = _parse(data, header, wanted, source)
        for row in misfits:
            if row.text.strip(f' \t"{header.delimiter}'):
                cause = f"the row has {row.actual_columns} cells, and the header {width}."
                advice = f"Put quotes around a cell that holds '{header.delimiter}'."
                complain(first_line + row.number - 1, f"{cause} {advice}")
        next_line = first_line + len(table) + len(misfits)
        lines = np.delete(np.arange(first_line, next_line), [row.number - 1 for row in misfits])
        first_line = next_line
        table = pa.table([pc.utf8_trim(column, ' \t"\xa0') for column in table.columns], names=wanted)
        filled = np.any([pc.not_equal(column, "").to_numpy() for column in table.columns], axis=0)
        yield Rows(complain, table.filter(filled), lines[filled])


def _parse(data: bytes, header: Header, wanted: list[str], source: Location) -> tuple[pa.Table, list[Any]]:
    """Return the `wanted` columns as text, and pyarrow's `InvalidRow` for each row with too many or too few cells."""
    misfits: list[Any] = []

    def set_aside(row: Any) -> str:
        misfits.append(row)
        return "skip"

    try:
        table = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(column_names=header.names, use_threads=False),
            pa.csv.ParseOptions(delimiter=header.delimiter, ignore_empty_lines=False, invalid_row_handler=set_aside),
            pa.csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise SourceError(source, f"this is not CSV in UTF-8 ({error}). Save it as such.") from error
    return table, misfits


def _whole_lines(source: Location, skipped: int) -> Iterator[bytes]:
    """Yield all but the first `skipped` lines, in pieces that end where a line does."""
    chunks = utf8_chunks(source)
    data = b"".join(re.split(LINE_END.encode(), next(chunks), maxsplit=skipped)[skipped:])
    for chunk in chunks:
        cut = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
        if cut:
            yield data[:cut]
        data = data[cut:] + chunk
    if data:
        yield data
