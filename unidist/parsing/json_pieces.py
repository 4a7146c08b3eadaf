"""Reading a JSON object of long lists a piece at a time, so that memory never holds all the records."""

from collections.abc import Iterator

from unidist.errors import SourceError
from unidist.parsing.json_files import Shape, decode_json
from unidist.parsing.text import utf8_chunks
from unidist.storage.location import Location


def read_json_in_pieces(source: Location, shape: type[Shape], meaning: str, filler: bytes = b"{}") -> Iterator[Shape]:
    """Yield objects that each hold the next part of the file, so all fields of `shape` must be optional.

    `filler` is a short record that fits each of the lists. It stands in for earlier records when an error is placed.
    """
    chunks = utf8_chunks(source)
    text = next(chunks)
    opening = b""  # reopens the list that the last cut went through, as in `{"annotations":[`
    lines_before = records_before = 0

    def decode(piece: bytes) -> Shape:
        try:
            return decode_json(opening + piece, shape, source, meaning)
        except SourceError:
            # Fail again with the piece where it is in the file, so that the error names the right line and record.
            padding = (filler + b",") * records_before + b"\n" * lines_before
            decode_json(opening + padding + piece, shape, source, meaning)
            raise

    for chunk in chunks:
        from unidist.parsing.json_scanner import last_cut  # Small files do without numba.

        cut, key, records = last_cut(opening + text)
        if records:
            cut -= len(opening)
            yield decode(text[:cut] + b"]}")
            next_opening = b"{%b:[" % key
            records_before = records_before + records if next_opening == opening else records
            lines_before += text.count(b"\n", 0, cut)
            opening = next_opening
            text = text[cut + 1 :]
        text += chunk
    yield decode(text)
