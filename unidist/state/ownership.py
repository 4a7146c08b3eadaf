"""Telling the files that unidist wrote from a user's, and both from damaged ones."""

from typing import TypeVar

import msgspec

from unidist.console import log
from unidist.errors import SourceError
from unidist.state import MANIFEST, STAGES, checksum
from unidist.storage import Location

Content = TypeVar("Content")

JSON_BEGINNING = b'{\n  "format": '  # of every JSON file that has a format of ours


class _Version(msgspec.Struct):
    format: int


def refusal_to_replace(file: Location) -> SourceError:
    return SourceError(
        file,
        "this file would be replaced, but unidist did not write it, or it has changed since. "
        "Name another output, move the file away, or add --overwrite.",
    )


def read_if_whole(file: Location, shape: type[Content], newest_format: int) -> Content | None:
    """Read one of a job's own JSON files. Return None if it is missing or damaged, and refuse a later format."""
    data = file.read_if_present()
    if data is None:
        return None
    try:
        version = msgspec.json.decode(data, type=_Version).format
        if version <= newest_format:
            return msgspec.json.decode(data, type=shape)
    except (ValueError, RecursionError):
        return None
    raise SourceError(
        file,
        f"this file has format {version}, and this version of unidist reads up to {newest_format}. Upgrade unidist.",
    )


def clear_if_damaged(file: Location, shape: type, newest_format: int, *, overwrite: bool) -> None:
    """Make way for one of a job's own files at the top of its output, unless what is there may be a user's."""
    if not file.is_file() or read_if_whole(file, shape, newest_format) is not None:
        return
    data = file.read_if_present() or b""
    is_cut_short = JSON_BEGINNING.startswith(data[: len(JSON_BEGINNING)])
    if not (overwrite or is_cut_short or has_stages(file.parent)):
        raise refusal_to_replace(file)
    set_aside(file, data)


def set_aside(file: Location, data: bytes) -> None:
    """Move a damaged file out of the way, under a name that no other content can have."""
    kept = file.parent / f"{file.name}.damaged-{checksum(data)[:8]}"
    kept.write(data)
    file.delete()
    log.warning("%s was damaged or changed, and is written anew. What was there is now %s.", file, kept.name)


def has_stages(output: Location) -> bool:
    return any(name.endswith(f"/{MANIFEST}") for name in (output / STAGES).files())
