"""Checkpoints, and our own list of them. A file counts once the list names it and its checksum holds."""

from dataclasses import dataclass

import safetensors.torch
from torch import Tensor

from unidist.console import log
from unidist.errors import MissingFileError
from unidist.models.saved import tensor_bytes
from unidist.parsing.json_files import json_bytes, read_versioned_json
from unidist.state.stage import checksum
from unidist.storage import Location

FORMAT = 1
KEPT = 2
_LIST = "checkpoints.json"


@dataclass(frozen=True)
class _Entry:
    step: int
    file: str
    sha256: str


@dataclass(frozen=True)
class _List:
    format: int
    checkpoints: list[_Entry]


@dataclass(frozen=True)
class Checkpoints:
    folder: Location

    def save(self, step: int, tensors: dict[str, Tensor]) -> None:
        data = tensor_bytes(tensors)
        entry = _Entry(step, f"step-{step:07d}.safetensors", checksum(data))
        (self.folder / entry.file).write(data)
        self._keep_only([*(older for older in self._entries() if older.step < step), entry][-KEPT:])

    def newest(self) -> tuple[int, dict[str, Tensor]] | None:
        """Return the number of finished steps and the tensors of the newest whole checkpoint."""
        entries = self._entries()
        while entries:
            try:
                data = (self.folder / entries[-1].file).read()
            except MissingFileError:
                data = b""
            if checksum(data) == entries[-1].sha256:
                return entries[-1].step, safetensors.torch.load(data)
            log.warning("%s is missing or damaged; going back further.", self.folder / entries.pop().file)
            self._keep_only(entries)  # or it would push a whole one off the list
        return None

    def _keep_only(self, entries: list[_Entry]) -> None:
        (self.folder / _LIST).write(json_bytes(_List(FORMAT, entries)))
        for name in self.folder.files().keys() - {_LIST, *(kept.file for kept in entries)}:
            (self.folder / name).delete()

    def _entries(self) -> list[_Entry]:
        try:
            return read_versioned_json(self.folder / _LIST, _List, "a list of checkpoints", FORMAT).checkpoints
        except MissingFileError:
            return []
