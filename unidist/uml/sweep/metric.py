"""A sweep's winner, with all that it takes to classify: plain arrays and JSON, so loading one never runs code."""

import io
from dataclasses import dataclass

import msgspec
import numpy as np

from unidist.data.table import Floats
from unidist.errors import InputError
from unidist.parsing.json_files import json_bytes, read_versioned_json
from unidist.state.stage import array_bytes, checksum
from unidist.storage import Location
from unidist.uml.examples.embedding import Backbone
from unidist.uml.examples.preparation import Preparation
from unidist.uml.examples.table import Features, Texts
from unidist.uml.neighbours import nearest, winners
from unidist.uml.settings import Normalisation, is_transformer

FORMAT = 2  # for a vision transformer's features. Other metrics have 1, which earlier versions read.
FOLDER = "metric"
_CONFIG = "metric.json"
_ARRAYS = "metric.npz"
_WEIGHTS = "backbone.safetensors"


@dataclass(frozen=True)
class Metric:
    method: str
    backbone: Backbone | None  # None if the features came from files
    preparation: Preparation
    factor: Floats
    gallery: Floats  # the training examples, prepared and mapped by `factor`
    classes: Texts  # of the gallery
    neighbours: int

    def classify(self, features: Features) -> tuple[Texts, Floats]:
        """Return each example's class, and that class's share of the votes."""
        names, codes = np.unique(self.classes, return_inverse=True)
        votes = codes[nearest(self.gallery, self.preparation(features) @ self.factor.T, self.neighbours)]
        chosen = winners(votes)[:, -1]
        return names[chosen], (votes == chosen[:, None]).mean(axis=1)


class _MetricFile(msgspec.Struct):
    format: int
    method: str
    neighbours: int
    normalisation: Normalisation
    backbone: str | None
    image_size: int | None
    squeeze: bool
    sha256: dict[str, str]  # of the other files


def metric_file_names(*, has_weights: bool) -> list[str]:
    """Return the files of a metric, relative to a sweep's output."""
    names = (_WEIGHTS, _ARRAYS, _CONFIG) if has_weights else (_ARRAYS, _CONFIG)
    return [f"{FOLDER}/{name}" for name in names]


def metric_files(metric: Metric) -> dict[str, bytes | None]:
    """Return the content of each file, in the order in which to write them. It is None for weights that it lacks."""
    preparation, backbone = metric.preparation, metric.backbone
    arrays = {"mean": preparation.mean, "axes": preparation.axes, "factor": metric.factor}
    files = {_ARRAYS: array_bytes(arrays | {"gallery": metric.gallery, "classes": metric.classes})}
    if backbone and backbone.weights:
        files[_WEIGHTS] = backbone.weights.read()
    name, size, squeeze = (backbone.name, backbone.image_size, backbone.squeeze) if backbone else (None, None, False)
    sums = {file: checksum(data) for file, data in files.items()}
    version = FORMAT if is_transformer(name) else 1
    config = _MetricFile(
        version, metric.method, metric.neighbours, preparation.normalisation, name, size, squeeze, sums
    )
    files[_CONFIG] = json_bytes(config)
    return {f"{FOLDER}/{file}": files.get(file) for file in (_WEIGHTS, _ARRAYS, _CONFIG)}


def load_metric(source: Location) -> Metric:
    """Load and verify the metric in a sweep's output, or in its own folder."""
    folder = source if (source / _CONFIG).is_file() else source / FOLDER
    if not (folder / _CONFIG).is_file():
        raise InputError(f"{source}: there is no metric here. Give the output of a finished `unidist uml sweep`.")
    config = read_versioned_json(folder / _CONFIG, _MetricFile, "a metric", FORMAT)
    names = (_ARRAYS, _WEIGHTS) if _WEIGHTS in config.sha256 else (_ARRAYS,)
    files = {name: (folder / name).read() for name in names}
    for name, data in files.items():
        if checksum(data) != config.sha256.get(name):
            raise InputError(f"{folder / name}: the file has changed since it was written. Run the sweep again.")
    weights = folder / _WEIGHTS if _WEIGHTS in files else None
    backbone = Backbone(config.backbone, weights, config.image_size, config.squeeze) if config.backbone else None
    with np.load(io.BytesIO(files[_ARRAYS])) as arrays:
        preparation = Preparation(config.normalisation, arrays["mean"], arrays["axes"])
        factor, gallery, classes = (arrays[name] for name in ("factor", "gallery", "classes"))
    return Metric(config.method, backbone, preparation, factor, gallery, classes, config.neighbours)
