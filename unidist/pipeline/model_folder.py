"""A finished model as users get it: weights, config and label space, with checksums that bind the three together."""

from dataclasses import dataclass

import msgspec

from unidist.errors import SourceError
from unidist.labelspace.space import LabelSpace, label_space_bytes, read_label_space
from unidist.models import CONFIG, MODEL, WEIGHTS
from unidist.parsing.json_files import json_bytes, read_versioned_json
from unidist.pipeline.publish import STAGING
from unidist.pipeline.results import CHECKSUMS, LABEL_SPACE
from unidist.state import checksum
from unidist.storage import Location

FORMAT = 1
_WAY_OUT = "Run the job again to restore the model, or copy its folder again."


class _Checksums(msgspec.Struct):
    format: int
    sha256: dict[str, str]


class _ClassCount(msgspec.Struct):
    classes: int


@dataclass(frozen=True)
class PublishedModel:
    folder: Location
    files: dict[str, bytes]  # the weights and the config
    space: LabelSpace


def model_files(weights: bytes, config: bytes, space: LabelSpace) -> dict[str, bytes]:
    """Return a model folder's files in the order of writing. Readers look for the config, so it comes last."""
    files = {WEIGHTS: weights, LABEL_SPACE: label_space_bytes(space), CONFIG: config}
    checksums = _Checksums(FORMAT, {name: checksum(data) for name, data in files.items()})
    return {CHECKSUMS: json_bytes(checksums), **files}


def read_model(source: Location, advice: str = "Give the output of a finished `unidist run`.") -> PublishedModel:
    """Read the model of a run's output, or a model's own folder, and refuse files that do not belong together."""
    # While a model is being published, or after a job was killed doing so, it is whole in the staging folder.
    folders = (source / MODEL, source / STAGING / MODEL, source, source.parent / STAGING / source.name)
    folder = next((folder for folder in folders if (folder / CONFIG).is_file()), None)
    if folder is None:
        raise SourceError(source, f"there is no model here. {advice}")
    files = {name: (folder / name).read() for name in (WEIGHTS, CONFIG)}
    if (folder / CHECKSUMS).is_file():  # The models of version 0.1.0 have none.
        stated = read_versioned_json(folder / CHECKSUMS, _Checksums, "a model's checksums", FORMAT).sha256
        for name, data in (files | {LABEL_SPACE: (folder / LABEL_SPACE).read()}).items():
            if checksum(data) != stated.get(name):
                raise SourceError(folder / name, f"this file is damaged, or belongs to another model. {_WAY_OUT}")
    space = read_label_space(folder / LABEL_SPACE)
    classes = read_versioned_json(folder / CONFIG, _ClassCount, "a model's config", FORMAT).classes
    if classes != len(space.classes):
        cause = f"this names {len(space.classes)} classes, and the weights have {classes}. {_WAY_OUT}"
        raise SourceError(folder / LABEL_SPACE, cause)
    return PublishedModel(folder, files, space)
