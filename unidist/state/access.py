"""Proof that another machine sees the same storage as this one."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from unidist.errors import InputError, MissingFileError
from unidist.state import lease
from unidist.storage.location import Location


@dataclass(frozen=True)
class Access:
    files: tuple[Location, ...]
    output: Location | None  # if workers write. It is under a lease, whose file shows that it is the same one

    @classmethod
    def of(cls, inputs: Iterable[Location], output: Location | None) -> Self:
        """Choose one file of each input. An input that is missing here too is left to its reader, who can say more."""
        samples = [location.some_file() for location in dict.fromkeys(inputs)]
        access = cls(tuple(file for file in samples if file is not None), output)
        access.prove()
        return access

    def prove(self, *, patient: bool = False) -> None:
        """Read a byte of each file, and write to the output.

        Be `patient` once another node has passed. Before that, a store that does not answer is more likely set up
        wrongly than away.
        """
        for file in (*self.files, *([self.output / lease.FILE] if self.output else [])):
            try:
                replace(file, in_worker=patient).read(1)
            except MissingFileError as error:
                place = file if file in self.files else self.output
                raise InputError(
                    f"{place} is there for the driver only. Put inputs and `output` on S3, or on a disk that all "
                    "nodes share, and give all nodes the same AWS_ENDPOINT_URL."
                ) from error
        if self.output:
            prove_writing(replace(self.output, in_worker=patient))


def prove_writing(folder: Location) -> None:
    probe = folder / f".probe-{uuid.uuid4().hex}"
    probe.write(b"")
    probe.delete()
