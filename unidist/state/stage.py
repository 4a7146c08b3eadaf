"""A stage's folder: named by what went into it, and committed by writing its manifest last."""

import hashlib
import io
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from unidist.errors import InputError
from unidist.parsing.json_files import json_bytes, read_versioned_json
from unidist.storage.location import Location

FORMAT = 1
STAGES, MANIFEST = "stages", "manifest.json"


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def fingerprint(value: object) -> str:
    """A short name for anything that JSON can hold."""
    return checksum(msgspec.json.encode(value))[:16]


class _File(msgspec.Struct):
    size: int
    sha256: str


class _Manifest(msgspec.Struct):
    format: int
    stage: str
    inputs: dict[str, Any]
    files: dict[str, _File]


class Stage:
    """`inputs` holds all that changes the result and nothing else, the stage's own version included."""

    def __init__(self, output: Location, name: str, **inputs: object) -> None:
        self.name = name
        self.folder = output / STAGES / name / fingerprint(inputs)
        self._inputs = inputs
        self._verified = False

    def _survey(self) -> tuple[_Manifest | None, set[str]]:
        """Return the manifest, and the files that are present and do not contradict it."""
        present = self.folder.files()
        if MANIFEST not in present:
            return None, set(present)
        manifest = read_versioned_json(self.folder / MANIFEST, _Manifest, "a stage's manifest", FORMAT)
        return manifest, {name for name, file in manifest.files.items() if present.get(name) == file.size}

    @cached_property
    def _manifest(self) -> _Manifest | None:
        manifest, intact = self._survey()
        return manifest if manifest and intact == manifest.files.keys() else None

    def reusable_files(self) -> set[str]:
        """What an unfinished stage need not write again. Files are written whole or not at all."""
        return self._survey()[1]

    @property
    def done(self) -> bool:
        return self._manifest is not None

    @property
    def digest(self) -> str:
        """Stands for the content of a finished stage in the inputs of later ones."""
        assert self._manifest is not None
        return fingerprint(self._manifest.files)

    @property
    def files(self) -> list[str]:
        assert self._manifest is not None
        return list(self._manifest.files)

    def verified(self) -> Location:
        """The folder of a finished stage, for readers that know nothing of manifests."""
        if not self._verified:
            for name in self.files:
                self.read(name)
            self._verified = True
        return self.folder

    def commit(self, names: Iterable[str]) -> None:
        files = {}
        for name in sorted(names):
            data = (self.folder / name).read()
            files[name] = _File(len(data), checksum(data))
        manifest = _Manifest(FORMAT, self.name, self._inputs, files)
        (self.folder / MANIFEST).write(json_bytes(manifest))
        self._manifest = manifest

    def finish(self, files: Mapping[str, bytes]) -> None:
        """Write the files and commit."""
        for name, data in files.items():
            (self.folder / name).write(data)
        self.commit(files)

    def read(self, name: str) -> bytes:
        """Return a file of a finished stage, after checking it against the manifest."""
        assert self._manifest is not None
        data = (self.folder / name).read()
        if checksum(data) != self._manifest.files[name].sha256:
            raise InputError(
                f"{self.folder / name}: the file has changed since it was written. "
                f"Restore it, or delete {self.folder} to compute it again."
            )
        return data

    def read_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        with np.load(io.BytesIO(self.read(name))) as arrays:
            return dict(arrays)


def publish(file: Location, data: bytes) -> None:
    """Write a copy of a result, unless it is there already."""
    if file.read_if_present() != data:
        file.write(data)


def array_bytes(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """The counterpart of `Stage.read_arrays`. Equal arrays give equal bytes."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()
