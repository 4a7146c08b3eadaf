"""metrics.json: each model's scores by data set, on `val` at the top and on `test` under that key."""

from collections.abc import Iterable
from typing import Any

from unidist.parsing.json_files import read_versioned_json
from unidist.storage import Location

FORMAT = 1
_ALWAYS_LISTED = ("partitioned", "merged", "unified")
MODELS = (*_ALWAYS_LISTED, "completed")


def new_metrics(models: Iterable[str] = ()) -> dict[str, Any]:
    """Return the file's content before any score is filled in."""
    keys = (*_ALWAYS_LISTED, *models, "unseen")
    return {"format": FORMAT, **{key: {} for key in keys}, "test": {key: {} for key in keys}}


def read_metrics(source: Location) -> dict[str, Any]:
    return read_versioned_json(source, dict[str, Any], "a run's metrics", FORMAT)
