"""Images from an object store, kept on this node's disk within a limit. All its workers share them."""

import os
from contextlib import suppress
from pathlib import Path

from unidist.data.formats.cache import cache_folder
from unidist.errors import UnidistError
from unidist.state.stage import fingerprint
from unidist.storage import Location
from unidist.storage.local import LocalLocation

_DRAWER_DIGITS = 2  # Each of 256 drawers keeps its own share of the limit, so no process needs a lock or a total.


class ImageCache:
    def __init__(self, most_bytes: int) -> None:
        self._folder, self._most_in_drawer = cache_folder() / "pictures", most_bytes // 16**_DRAWER_DIGITS

    def read(self, file: Location, size: int) -> bytes:
        """As in fingerprints, an image counts by its name and size. A fault of the cache only costs time."""
        if isinstance(file, LocalLocation) or size > self._most_in_drawer:
            return file.read()
        key = fingerprint([str(file), size])
        copy = self._folder / key[:_DRAWER_DIGITS] / key
        with suppress(OSError):
            if len(data := Path(copy.path).read_bytes()) == size:
                os.utime(copy.path)
                return data
        data = file.read()
        with suppress(OSError, UnidistError):
            copy.write(data)
            self._trim(Path(copy.parent.path))
        return data

    def _trim(self, drawer: Path) -> None:
        """Remove what was used longest ago."""
        files = sorted(((file.stat(), file) for file in drawer.iterdir()), key=lambda entry: -entry[0].st_mtime_ns)
        total = 0
        for status, file in files:
            total += status.st_size
            if total > self._most_in_drawer:
                file.unlink(missing_ok=True)
