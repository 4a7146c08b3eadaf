"""A stage's folder: named by what went into it, and committed by writing its manifest last."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from unidist.console import log
from unidist.errors import SourceError
from unidist.parallel import read_ahead
from unidist.parsing.json_files import json_bytes
from unidist.state import MANIFEST, STAGES, checksum
from unidist.state.ownership import read_if_whole
from unidist.storage import Location

__all__ = ["Manifest", "Stage", "array_bytes", "checksum", "fingerprint", "read_manifests", "without_defaults"]

FORMAT = 1


def fingerprint(value: object) -> str:
    """Return a short name for anything that JSON can hold. The names and order of fields count."""
    return checksum(msgspec.json.encode(value))[:16]


def without_defaults(value: Any) -> Any:
    """Return settings as they count in a stage's key, so that adding one leaves the stored stages valid.

    A dataclass loses the fields that have their default, and a dictionary the entries that are None, at any depth.
    A field's default must therefore mean "as before this field existed", and must never change.
    """
    if is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in fields(value))
        return {field.name: without_defaults(inner) for field, inner in pairs if inner != field.default}
    if isinstance(value, dict):
        return {key: without_defaults(inner) for key, inner in value.items() if inner is not None}
    return value


class _StoredFile(msgspec.Struct):
    size: int
    sha256: str


class Manifest(msgspec.Struct):
    format: int
    stage: str
    inputs: dict[str, Any]
    files: dict[str, _StoredFile]


class Stage:
    """A folder of results. `inputs` holds all that changes them and nothing else, the stage's version included."""

    def __init__(self, output: Location, name: str, **inputs: object) -> None:
        self.name = name
        self.folder = output / STAGES / name / fingerprint(inputs)
        self._inputs = inputs
        self._is_verified = False

    @property
    def done(self) -> bool:
        return self._manifest is not None

    @property
    def digest(self) -> str:
        """Stands for the content of a finished stage in the inputs of later ones."""
        return fingerprint(self._stored_files)

    @property
    def files(self) -> list[str]:
        return list(self._stored_files)

    def reusable_files(self) -> set[str]:
        """Return what an unfinished stage need not write again. Files are written whole or not at all."""
        return self._survey()[1]

    def verified(self) -> Location:
        """Check all files of a finished stage, and return its folder, for readers that know nothing of manifests."""
        if not self._is_verified:
            for name in self.files:
                self.read(name)
            self._is_verified = True
        return self.folder

    def commit(self, names: Iterable[str]) -> None:
        """Finish the stage with files that are in its folder already."""
        names = sorted(names)
        contents = read_ahead(lambda name: (self.folder / name).read(), names)
        files = {name: _StoredFile(len(data), checksum(data)) for name, data in zip(names, contents, strict=True)}
        manifest = Manifest(FORMAT, self.name, self._inputs, files)
        (self.folder / MANIFEST).write(json_bytes(manifest))
        self._manifest = manifest

    def finish(self, files: Mapping[str, bytes]) -> None:
        """Write the files and commit."""
        for name, data in files.items():
            (self.folder / name).write(data)
        self.commit(files)

    def read(self, name: str) -> bytes:
        """Return a file of a finished stage, after checking it against the manifest."""
        data = (self.folder / name).read()
        if checksum(data) != self._stored_files[name].sha256:
            raise SourceError(
                self.folder / name,
                f"the file has changed since it was written. Restore it, or delete {self.folder} to compute it again.",
            )
        return data

    def read_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        return _arrays(self.read(name))

    def read_shards(self) -> list[dict[str, NDArray[Any]]]:
        """Return the arrays of every file."""
        return list(map(_arrays, read_ahead(self.read, self.files)))

    @property
    def _stored_files(self) -> dict[str, _StoredFile]:
        assert self._manifest is not None, f"the {self.name} stage is not finished"
        return self._manifest.files

    @cached_property
    def _manifest(self) -> Manifest | None:
        manifest, intact = self._survey()
        if manifest is None and MANIFEST in intact:
            log.warning("%s is damaged, so this stage is finished again.", self.folder / MANIFEST)
        return manifest if manifest and intact == manifest.files.keys() else None

    def _survey(self) -> tuple[Manifest | None, set[str]]:
        """Return the manifest, and the files that are present and do not contradict it."""
        sizes = self.folder.files()
        manifest = read_if_whole(self.folder / MANIFEST, Manifest, FORMAT) if MANIFEST in sizes else None
        if manifest is None:
            return None, set(sizes)
        return manifest, {name for name, file in manifest.files.items() if sizes.get(name) == file.size}


def read_manifests(output: Location, name: str) -> list[Manifest]:
    """Return the manifests of all finished stages of one name, whatever their inputs."""
    folder = output / STAGES / name
    files = [folder / path for path in folder.files() if path.endswith(f"/{MANIFEST}")]
    return [manifest for file in files if (manifest := read_if_whole(file, Manifest, FORMAT))]


def array_bytes(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Return the file that `Stage.read_arrays` reads. Equal arrays give equal bytes."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _arrays(data: bytes) -> dict[str, NDArray[Any]]:
    with np.load(io.BytesIO(data)) as arrays:
        return dict(arrays)
