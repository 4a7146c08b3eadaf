"""A training's curves, as CSV and for TensorBoard. `State` describes the arrays `curve` and `validation`."""

import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from unidist.data.table import Floats
from unidist.parsing.csv_files import csv_bytes
from unidist.storage import Location
from unidist.training import EVENTS
from unidist.training.recipe import Recipe

_MOST_POINTS = 2000  # of a curve in TensorBoard

Scalars = dict[int, dict[str, float]]  # by step and tag


def losses_bytes(curve: Floats, datasets: Sequence[str], recipe: Recipe) -> bytes:
    columns = _named_losses(curve, datasets, recipe.family.losses)
    steps = enumerate(zip(*columns.values(), strict=True), start=1)
    return csv_bytes(["step", *columns], ([step, *_cells(losses, ".5g")] for step, losses in steps))


def validation_bytes(validation: Floats, datasets: Sequence[str]) -> bytes:
    return csv_bytes(["step", *datasets], ([int(step), *_cells(aps, ".5f")] for step, *aps in validation.tolist()))


def write_events(folder: Location, curve: Floats, validation: Floats, datasets: Sequence[str], recipe: Recipe) -> None:
    """Add an events file with the steps that `folder` does not have yet, named after the last of them.

    A stored file can be replaced but not appended to, and TensorBoard does not notice a replaced file. It does
    read new files, in the order of their names. Training is repeatable, so steps that a resumed run does again stand.
    """
    endings = [name.removeprefix(f"{EVENTS}.") for name in folder.files() if name.startswith(EVENTS)]
    written = max((int(ending) for ending in endings if ending.isdecimal()), default=0)
    scalars = _scalars(curve, validation, datasets, recipe)
    if new := {step: values for step, values in scalars.items() if step > written}:
        (folder / f"{EVENTS}.{max(new):09d}").write(_events_bytes(new))


def _cells(values: Sequence[float], form: str) -> list[str]:
    return ["" if math.isnan(value) else format(value, form) for value in values]


def _named_losses(curve: Floats, datasets: Sequence[str], losses: Sequence[str]) -> dict[str, Floats]:
    """Return each loss by step. A data set's losses are means over its images, and NaN where a step had none."""
    columns = dict(zip(losses, curve.T, strict=False))
    by_dataset = curve[:, len(losses) :].T.reshape(len(datasets), 3, len(curve))
    for name, (images, class_losses, box_losses) in zip(datasets, by_dataset, strict=True):
        count = np.where(images > 0, images, np.nan)
        columns |= {f"{name}/class": class_losses / count, f"{name}/box": box_losses / count}
    return columns


def _scalars(curve: Floats, validation: Floats, datasets: Sequence[str], recipe: Recipe) -> Scalars:
    """Return what TensorBoard shows. In a long training, a point is the mean of several steps."""
    stride = math.ceil(recipe.steps / _MOST_POINTS)
    points = len(curve) // stride
    means = curve[: points * stride].reshape(points, stride, curve.shape[1]).mean(axis=1)
    losses = _named_losses(means, datasets, recipe.family.losses)
    scalars: Scalars = defaultdict(dict)
    for point in range(points):
        step = (point + 1) * stride
        scalars[step] = {f"loss/{name}": values[point] for name, values in losses.items()}
        scalars[step]["learning_rate"] = recipe.rate_at(step - 1)
    for step, *aps in validation.tolist():
        scalars[int(step)] |= {f"AP/{name}": ap for name, ap in zip(datasets, aps, strict=True)}
    return scalars


def _events_bytes(scalars: Scalars) -> bytes:
    from tensorboardX import RecordWriter
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, EVENTS)
        writer = RecordWriter(str(file))
        for step, values in sorted(scalars.items()):
            known = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items() if not np.isnan(value)]
            writer.write(Event(wall_time=time.time(), step=step, summary=Summary(value=known)).SerializeToString())
        writer.close()
        return file.read_bytes()
