"""Listing a folder of users' files."""

from collections.abc import Sequence

from unidist.errors import SourceError
from unidist.storage.location import Location


def visible_files(folder: Location, apart: Sequence[Location] = ()) -> dict[str, int]:
    """Return each file's size by relative name, leaving out hidden files and whatever lies in `apart`."""
    prefix = f"{folder}/"
    excluded = [f"{place}/".removeprefix(prefix) for place in apart if str(place).startswith(prefix)]
    return {
        name: size
        for name, size in folder.files().items()
        if "/." not in f"/{name}" and not f"{name}/".startswith(("__MACOSX/", *excluded))
    }


def require_utf8(folder: Location, name: str) -> str:
    """Return the file name, or raise if it is not valid UTF-8."""
    if not name.isascii() and name.encode(errors="replace").decode() != name:
        raise SourceError(folder, f"the file name {name!a} is not UTF-8. Rename the file.")
    return name
