"""Checkpoints, and the list of their checksums. A checkpoint is trusted only if the list holds its checksum."""

import re
from dataclasses import dataclass

import safetensors.torch
from torch import Tensor

from unidist.console import log
from unidist.models.saved import tensor_bytes
from unidist.parsing.json_files import json_bytes
from unidist.state.ownership import read_if_whole
from unidist.state.stage import checksum
from unidist.storage import Location

FORMAT = 1
KEPT = 2
_LIST = "checkpoints.json"


@dataclass(frozen=True)
class _Checkpoint:
    step: int
    file: str
    sha256: str

    def __post_init__(self) -> None:
        if self.file != _file_name(self.step):
            raise ValueError(f"{self.file} is not the file of step {self.step}")


@dataclass(frozen=True)
class _CheckpointList:
    format: int
    checkpoints: list[_Checkpoint]


def _file_name(step: int) -> str:
    return f"step-{step:07d}.safetensors"


@dataclass(frozen=True)
class Checkpoints:
    folder: Location

    def save(self, step: int, tensors: dict[str, Tensor]) -> None:
        """Write the checkpoint of a step, and delete all but the newest `KEPT`."""
        data = tensor_bytes(tensors)
        checkpoint = _Checkpoint(step, _file_name(step), checksum(data))
        older = [listed for listed in self._listed() if listed.step < step]
        (self.folder / checkpoint.file).write(data)
        self._keep_only([*older, checkpoint][-KEPT:])

    def newest(self) -> tuple[int, dict[str, Tensor]] | None:
        """Return the number of finished steps and the tensors of the newest intact checkpoint."""
        checkpoints = self._listed()
        while checkpoints:
            checkpoint = checkpoints.pop()
            data = (self.folder / checkpoint.file).read_if_present()
            if data and checksum(data) == checkpoint.sha256:
                return checkpoint.step, safetensors.torch.load(data)
            log.warning("%s is missing or damaged; going back further.", self.folder / checkpoint.file)
            self._keep_only(checkpoints)  # or it would push an intact one off the list
        return None

    def _keep_only(self, checkpoints: list[_Checkpoint]) -> None:
        (self.folder / _LIST).write(json_bytes(_CheckpointList(FORMAT, checkpoints)))
        for name in self.folder.files().keys() - {_LIST, *(kept.file for kept in checkpoints)}:
            (self.folder / name).delete()

    def _listed(self) -> list[_Checkpoint]:
        """Read the list, oldest first. A damaged list is replaced by what can be salvaged from it."""
        file = self.folder / _LIST
        if content := read_if_whole(file, _CheckpointList, FORMAT):
            return content.checkpoints
        if not file.is_file():
            return []
        salvaged = self._salvaged(file.read())
        log.warning("%s is damaged. Only checkpoints whose checksum is still in it are kept: %d.", file, len(salvaged))
        self._keep_only(salvaged)
        return salvaged

    def _salvaged(self, damaged_list: bytes) -> list[_Checkpoint]:
        checkpoints = []
        for name in self.folder.files():
            if match := re.fullmatch(r"step-(\d{7,})\.safetensors", name):
                sha256 = checksum((self.folder / name).read())
                if sha256.encode() in damaged_list:
                    checkpoints.append(_Checkpoint(int(match[1]), name, sha256))
        return checkpoints
