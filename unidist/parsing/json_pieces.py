"""Reading a JSON object of long lists a piece at a time, so that memory holds columns and never all the records."""

import re
from collections.abc import Iterator
from itertools import chain

from unidist.errors import InputError
from unidist.parsing.json_files import Shape, decode_json
from unidist.parsing.text import utf8_chunks
from unidist.storage.location import Location


def read_json_in_pieces(source: Location, shape: type[Shape], meaning: str) -> Iterator[Shape]:
    """Each piece is an object with the next part of the file, so all fields of `shape` must be optional."""
    chunks = utf8_chunks(source)
    text, key, lines, records = next(chunks), b"", 0, 0  # the last three: where `text` starts in the file
    for chunk in chain(chunks, [None]):
        if chunk is None:
            piece = text
        else:
            from unidist.parsing.json_scanner import last_cut  # Small files do without numba.

            cut, list_key, count = last_cut(text)
            if not count:
                text += chunk
                continue
            piece = text[:cut] + b"]}"
        try:
            yield decode_json(piece, shape, source, meaning)
        except InputError as error:
            raise InputError(_placed_in_file(str(error), key, lines, records)) from error
        if chunk is not None:
            lines, records = lines + piece.count(b"\n"), count + (records if list_key == key else 0)
            text, key = b"{%b:[%b%b" % (list_key, text[cut + 1 :], chunk), list_key


def _placed_in_file(message: str, key: bytes, lines: int, records: int) -> str:
    message = re.sub(r"(?<=, line )\d+(?=: )", lambda found: str(int(found[0]) + lines), message)
    start = re.escape(f"`$.{key[1:-1].decode(errors='replace')}[")
    return re.sub(rf"(?<={start})\d+", lambda found: str(int(found[0]) + records), message)
