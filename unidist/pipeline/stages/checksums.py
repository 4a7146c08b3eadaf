"""The checksums of some images, for stages that sample a data set without inspecting all of it."""

from collections.abc import Sequence

import msgspec

from unidist.console import track
from unidist.parallel import read_ahead
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import checksum, fingerprint
from unidist.storage import Location

_FEWEST_BYTES_TO_STORE = 10**8  # Less is read again as quickly as a stage is.


def file_checksums(workspace: Workspace, files: Sequence[Location], title: str) -> dict[Location, str]:
    """Return each file's checksum. Many files are read again only if a stamp has changed."""
    files = list(dict.fromkeys(files))
    stamps = list(read_ahead(lambda file: file.stamp(), files))
    if sum(stamp.size for stamp in stamps) < _FEWEST_BYTES_TO_STORE:
        return dict(zip(files, _read(files, title), strict=True))
    stage = workspace.stage("checksums", version=1, files=fingerprint([list(map(str, files)), stamps]))
    if not stage.done:
        stage.finish({"checksums.json": msgspec.json.encode(_read(files, title))})
    return dict(zip(files, msgspec.json.decode(stage.read("checksums.json")), strict=True))


def _read(files: Sequence[Location], title: str) -> list[str]:
    checksums = []
    with track(f"Reading {title}", len(files)) as tracker:
        for digest in read_ahead(lambda file: checksum(file.read()), files):
            checksums.append(digest)
            tracker.advance(1)
    return checksums
