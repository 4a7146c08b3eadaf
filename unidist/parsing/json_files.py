"""JSON files, decoded into typed shapes."""

import json
from typing import TypeVar

import msgspec

from unidist.errors import SourceError
from unidist.parsing.text import decode_text, utf8_bytes
from unidist.storage.location import Location

Shape = TypeVar("Shape")


def read_json(source: Location, shape: type[Shape], meaning: str) -> Shape:
    """Read JSON into `shape`. `meaning` completes the error message "this is not ..."."""
    return decode_json(utf8_bytes(source), shape, source, meaning)


def decode_json(data: bytes, shape: type[Shape], source: Location, meaning: str) -> Shape:
    """Decode JSON that came from `source`, as `read_json` does."""
    try:
        try:
            return msgspec.json.decode(data, type=shape, strict=False)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeDecodeError):
            # Python's parser names the line, and takes the NaN that Python's writer puts out.
            lenient = json.loads(decode_text(data, source), parse_constant=str)
            return msgspec.json.decode(json.dumps(lenient), type=shape, strict=False)
    except json.JSONDecodeError as error:
        raise SourceError(source, f"this is not valid JSON: {error.msg}.", f"line {error.lineno}") from error
    except RecursionError as error:
        raise SourceError(source, f"this is not {meaning}: it is nested too deeply.") from error
    except ValueError as error:
        raise SourceError(source, f"this is not {meaning}: {error}.") from error


def read_versioned_json(source: Location, shape: type[Shape], meaning: str, newest: int) -> Shape:
    """Read one of our own formats, and refuse a later version before its shape can confuse us."""
    version = read_json(source, _Versioned, meaning).format
    if version > newest:
        raise SourceError(
            source,
            f"this file has format {version}, and this version of unidist reads up to {newest}. Upgrade unidist.",
        )
    return read_json(source, shape, meaning)


class _Versioned(msgspec.Struct):
    format: int


def json_bytes(value: object) -> bytes:
    """Return indented JSON that ends with a line break."""
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"
