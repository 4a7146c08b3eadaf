"""Bringing what earlier releases stored in an output up to date."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unidist.data.images.inspection import ImageFile
from unidist.data.table import Arrays, digest_of
from unidist.errors import InputError
from unidist.models import MODEL, WEIGHTS
from unidist.parsing.text import parse_yaml, read_text
from unidist.pipeline.provenance import Provenance, SplitDigest
from unidist.pipeline.results import RESOLVED_CONFIG
from unidist.state.record import read_record
from unidist.state.stage import Stage, checksum, fingerprint, read_manifests
from unidist.storage import Location


def recovered_provenance(output: Location) -> Provenance:
    """Return as much of an output's provenance as its resolved config, its record and its stages tell."""
    file = output / RESOLVED_CONFIG
    try:
        config: Any = parse_yaml(read_text(file), file)
        datasets, cost = dict(config["datasets"]), config["unify"]["cost"]
    except (InputError, KeyError, TypeError, ValueError):  # It may be missing, or be any file of that name.
        return Provenance()
    record = read_record(output)
    trained_on = zip(datasets, _training_sets(output), strict=False)
    splits = {f"{name} train": SplitDigest(each["boxes"], each["pictures"]) for name, each in trained_on}
    return Provenance(
        address=record.config.get("output", "") if record else "",
        datasets=list(datasets),
        keeps_map_cost=cost == "map",
        splits={MODEL: splits} if splits else {},
    )


def _training_sets(output: Location) -> list[dict[str, Any]]:
    weights = checksum((output / MODEL / WEIGHTS).read_if_present() or b"")
    manifests = (*read_manifests(output, "unified"), *read_manifests(output, "completed"))
    return next((each.inputs.get("sets", []) for each in manifests if each.files[WEIGHTS].sha256 == weights), [])


def with_adopted_images(output: Location, title: str, files: Sequence[ImageFile], inspected: Arrays) -> Arrays:
    """Return an inspection without its checksums if the output's stages know these images by name and size alone.

    Their content is noted at first sight. While it stays so, the fingerprints do too, and nothing is trained again.
    """
    by_size = fingerprint([(name, stamp.size) for name, stamp in files])
    if not Stage(output, "pictures", version=1, split=title, pictures=by_size).folder.files():
        return inspected
    content = digest_of(inspected["checksum"].astype(str)).encode()
    adopted = Stage(output, "adopted", version=1, split=title, files=by_size)
    if not adopted.done:
        adopted.finish({"content.txt": content})
    return inspected | {"checksum": np.zeros(len(files), "S1")} if adopted.read("content.txt") == content else inspected
