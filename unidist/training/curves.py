"""A training's curves, as CSV and for TensorBoard."""

import io
import math
from collections.abc import Sequence

import numpy as np

from unidist.data.table import Floats
from unidist.models.cascade_rcnn.model import LOSSES
from unidist.parsing.csv_files import csv_bytes
from unidist.training.recipe import Recipe

_MOST_POINTS = 2000  # of a curve in TensorBoard


def _named_losses(curve: Floats, datasets: Sequence[str]) -> dict[str, Floats]:
    """A data set's losses are means over its own images, and NaN where there were none."""
    columns = dict(zip(LOSSES, curve.T, strict=False))
    for name, (images, classes, boxes) in zip(
        datasets, curve[:, len(LOSSES) :].T.reshape(len(datasets), 3, -1), strict=True
    ):
        count = np.where(images > 0, images, np.nan)
        columns |= {f"{name}/class": classes / count, f"{name}/box": boxes / count}
    return columns


def losses_bytes(curve: Floats, datasets: Sequence[str]) -> bytes:
    columns = _named_losses(curve, datasets)
    rows = (
        [step, *("" if math.isnan(loss) else f"{loss:.5g}" for loss in row)]
        for step, row in enumerate(zip(*columns.values(), strict=True), start=1)
    )
    return csv_bytes(["step", *columns], rows)


def validation_bytes(validation: Floats, datasets: Sequence[str]) -> bytes:
    rows = (
        [int(step), *("" if math.isnan(own) else f"{own:.5f}" for own in row)] for step, *row in validation.tolist()
    )
    return csv_bytes(["step", *datasets], rows)


def events_bytes(curve: Floats, validation: Floats, datasets: Sequence[str], recipe: Recipe) -> bytes:
    """`curve` holds the steps so far. Later versions only append, so TensorBoard can follow the file."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary
    from tensorboardX.record_writer import masked_crc32c

    stride = math.ceil(recipe.steps / _MOST_POINTS)
    points = len(curve) // stride
    losses = _named_losses(curve[: points * stride].reshape(points, stride, curve.shape[1]).mean(axis=1), datasets)
    scalars = {
        (point + 1) * stride: {f"loss/{name}": own[point] for name, own in losses.items()}
        | {"learning_rate": recipe.rate_at((point + 1) * stride - 1)}
        for point in range(points)
    }
    for step, *row in validation.tolist():
        scalars.setdefault(int(step), {}).update({f"AP/{name}": own for name, own in zip(datasets, row, strict=True)})

    file = io.BytesIO()
    for step, values in sorted(scalars.items()):
        known = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items() if not math.isnan(value)]
        data = Event(step=step, summary=Summary(value=known)).SerializeToString()
        for part in (len(data).to_bytes(8, "little"), data):  # tensorboardX's own writer needs a local file.
            file.write(part + masked_crc32c(part).to_bytes(4, "little"))
    return file.getvalue()
