"""run.json: what last worked on an output, with which versions, seeds and settings, and how that ended."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Literal

from unidist.errors import MissingFileError
from unidist.parsing.json_files import read_versioned_json
from unidist.storage.location import Location
from unidist.version import __version__

FORMAT = 1
FILE = "run.json"
_PACKAGES = ("ray", "torch", "detectron2", "timm", "ortools", "numpy", "numba", "scikit-learn", "optuna", "boto3")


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
    try:
        return read_versioned_json(output / FILE, Record, "a run's record", FORMAT)
    except MissingFileError:
        return None


def installed_versions() -> dict[str, str]:
    versions = {"unidist": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
