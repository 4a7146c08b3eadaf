"""Filling a new folder, so that a killed writer leaves nothing that passes for a result, and can be run again."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unidist.errors import SourceError
from unidist.state.lease import Lease
from unidist.storage import Location
from unidist.storage.local import LocalLocation

UNFINISHED = ".unfinished"
_PLAN = f"{UNFINISHED}/plan.txt"


def require_room(folder: Location, plan: str | None = None) -> None:
    """Refuse a folder that holds files, unless they are those of an unfinished writer: with `plan`, of that plan."""
    if folder.is_file():
        raise SourceError(folder, "this is a file. Name a new folder.")
    names = folder.files()
    if _PLAN in names:
        if plan is not None and (folder / _PLAN).read() != plan.encode():
            raise SourceError(folder, "this holds a part of other results. Delete it, or name a new folder.")
    elif any(not name.startswith(f"{UNFINISHED}/") for name in names):
        raise SourceError(folder, "this folder is not empty, and its files could be overwritten. Name a new one.")


@contextmanager
def new_folder(folder: Location, command: str, plan: str) -> Iterator[Location]:
    """Yield where to write the files that `folder` is to hold. `plan` must change whenever their names do.

    On a disk that is a hidden draft, which is renamed. An object store cannot rename, so there it is the folder
    itself, which is marked until it is whole. A writer with the same plan replaces each file, and deletes none.
    """
    if isinstance(folder, LocalLocation):
        yield from _drafted(folder.resolved(), command)
        return
    with Lease(folder / UNFINISHED, command):
        require_room(folder, plan)
        (folder / _PLAN).write(plan.encode())
        yield folder
        (folder / _PLAN).delete()


def _drafted(folder: Location, command: str) -> Iterator[Location]:
    # A folder that exists stays the same one: it may be a mount point, or the working directory.
    exists = folder.is_folder()
    work = folder / UNFINISHED if exists else folder.parent / f".{folder.name}{UNFINISHED}"
    draft = Path(work.path, "draft")
    with Lease(work, command):
        shutil.rmtree(draft, ignore_errors=True)
        try:
            yield work / draft.name
            require_room(folder)
            for name in [entry.name for entry in draft.iterdir()] if exists else ["."]:
                (folder / name).delete_all()  # There are only empty folders.
                (draft / name).rename((folder / name).path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
