"""metrics.json."""

from collections.abc import Mapping
from typing import Any

from unidist.parsing.json_files import json_bytes, read_versioned_json
from unidist.storage import Location

FORMAT = 1
FILE = "metrics.json"
MODELS = ("partitioned", "merged", "unified")


def metrics_bytes(val: Mapping[str, object], test: Mapping[str, object]) -> bytes:
    """Both arguments hold each model's scores by data set. A model that a run lacks gets no scores."""

    def complete(scores: Mapping[str, object]) -> dict[str, object]:
        return {name: scores.get(name, {}) for name in (*MODELS, "unseen")}

    return json_bytes({"format": FORMAT, **complete(val), "test": complete(test)})


def read_metrics(source: Location) -> dict[str, Any]:
    return read_versioned_json(source, dict[str, Any], "a run's metrics", FORMAT)
