"""run.json: which command last worked on an output, with which versions, seeds and settings, and how it ended."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any, Literal

from unidist.console import log, without_secrets
from unidist.errors import UnidistError
from unidist.parsing.json_files import json_bytes
from unidist.state.lease import Lease
from unidist.state.ownership import clear_if_damaged, read_if_whole
from unidist.storage import Location
from unidist.version import __version__

FORMAT = 1
FILE = "run.json"
_PACKAGES = (
    *("ray", "torch", "detectron2", "timm", "transformers", "ortools"),
    *("numpy", "numba", "scikit-learn", "optuna", "boto3"),
)


@dataclass(frozen=True)
class Record:
    format: int
    command: str
    state: Literal["started", "finished", "failed", "interrupted"]
    versions: dict[str, str]
    seeds: dict[str, int]
    config: dict[str, Any]  # with every setting
    error: str | None = None  # the last; it stays until a command finishes


def read_record(output: Location) -> Record | None:
    """Return None if the record is missing or damaged."""
    return read_if_whole(output / FILE, Record, FORMAT)


@contextmanager
def recording(
    output: Location, lease: Lease, command: str, seeds: dict[str, int], config: dict[str, Any], *, overwrite: bool
) -> Iterator[None]:
    """Record a command's start and its end. One that repeats the last command leaves the file as it is."""
    clear_if_damaged(output / FILE, Record, FORMAT, overwrite=overwrite)
    earlier = read_record(output)
    earlier_error = earlier.error if earlier else None
    record = Record(FORMAT, command, "finished", _installed_versions(), seeds, config)
    if record != earlier:
        (output / FILE).write(json_bytes(replace(record, state="started", error=earlier_error)))
    try:
        yield
    except KeyboardInterrupt:
        record = replace(record, state="interrupted", error=earlier_error)
        raise
    except BaseException as error:
        cause = str(error) if isinstance(error, UnidistError) else f"{type(error).__name__}: {error}"
        record = replace(record, state="failed", error=without_secrets(cause))
        raise
    finally:
        if not lease.is_lost:
            _record_end(output, record)


def _record_end(output: Location, record: Record) -> None:
    if record.state == "interrupted":
        log.warning("Stopped. Run the same command again to resume.")
    with suppress(UnidistError):  # A failing store must not hide the fault that is being recorded.
        if read_record(output) != record:
            (output / FILE).write(json_bytes(record))


def _installed_versions() -> dict[str, str]:
    versions = {"unidist": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
