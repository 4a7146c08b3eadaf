"""How a job is getting on, from its output alone."""

import re
import time
from dataclasses import dataclass, field
from typing import Any

from unidist.console import Activity
from unidist.errors import InputError
from unidist.parsing.json_files import decode_json
from unidist.report import metrics
from unidist.state import lease
from unidist.state.lease import Holder, read_holder
from unidist.state.record import read_record
from unidist.state.stage import MANIFEST, STAGES
from unidist.storage import Location
from unidist.training import CHECKPOINTS
from unidist.uml import FINDINGS

FORMAT = 1
_ORDER = (  # that in which a run reaches them; others come last
    *("pictures", "frozen", "partitioned", "rows", "predict", "evidence", "costs", "bootstrap", "solve", "merged"),
    *("unified", "score", "crops", "lambdas"),
)


@dataclass
class Unfinished:
    folder: str
    bytes: int
    checkpoint: int | None  # the step of the newest


@dataclass
class Stages:
    finished: int = 0
    unfinished: list[Unfinished] = field(default_factory=list)


@dataclass(frozen=True)
class Status:
    format: int
    state: str  # running, died, finished, failed or interrupted
    command: str
    activity: Activity | None
    stages: dict[str, Stages]
    metrics: dict[str, dict[str, dict[str, float | None]]]  # AP and AP50, by model and data set
    verdict: str | None  # of a sweep
    error: str | None
    versions: dict[str, str]
    seeds: dict[str, int]


def read_status(output: Location) -> Status:
    holder, record, stages = read_holder(output), read_record(output), _stages(output / STAGES)
    if record is None:
        raise InputError(f"{output}: no job has worked here. Give the `output` of a run or a sweep.")
    if holder is not None:
        state = "running" if _lives(holder) else "died"
    else:
        state = "died" if record.state == "started" else record.state
    activity = holder.activity if holder else None
    results = _metrics(output), _verdict(output)
    return Status(
        FORMAT, state, record.command, activity, stages, *results, record.error, record.versions, record.seeds
    )


def _lives(holder: Holder) -> bool:
    known = holder.is_alive
    return time.time() - holder.beat < lease.SECONDS_UNTIL_DEAD if known is None else known


def _stages(folder: Location) -> dict[str, Stages]:
    files: dict[tuple[str, str], dict[str, int]] = {}
    for path, size in folder.files().items():
        if len(parts := path.split("/", 2)) == 3:
            files.setdefault((parts[0], parts[1]), {})[parts[2]] = size
    stages: dict[str, Stages] = {}
    for (name, fingerprint), sizes in files.items():
        own = stages.setdefault(name, Stages())
        if MANIFEST in sizes:
            own.finished += 1
        else:
            steps = [int(found[1]) for file in sizes if (found := re.match(rf"{CHECKPOINTS}/step-(\d+)", file))]
            own.unfinished.append(
                Unfinished(str(folder / name / fingerprint), sum(sizes.values()), max(steps, default=None))
            )
    return dict(sorted(stages.items(), key=lambda entry: _ORDER.index(entry[0]) if entry[0] in _ORDER else len(_ORDER)))


def _metrics(output: Location) -> dict[str, Any]:
    scores = metrics.read_metrics(output / metrics.FILE) if (output / metrics.FILE).is_file() else {}
    return {
        model: {name: {key: own[key] for key in ("AP", "AP50")} for name, own in scores[model].items()}
        for model in (*metrics.MODELS, "unseen")
        if scores.get(model)
    }


def _verdict(output: Location) -> str | None:
    data = (output / FINDINGS).read_if_present()
    return (
        None
        if data is None
        else decode_json(data, dict[str, Any], output / FINDINGS, "a sweep's result").get("verdict")
    )
