"""Gathering what report.html shows. What takes long is a stage."""

import io
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
from PIL import Image
from pyarrow import csv

from unidist.data.dataset import Dataset
from unidist.data.images.decoding import ImageFinder, UndecodableError, load_image
from unidist.data.table import Annotations, Detections, Floats
from unidist.labelspace.review.cases import Review
from unidist.labelspace.space import LabelSpace
from unidist.parallel import map_in_batches, map_in_threads
from unidist.pipeline.evaluation import scored_detections
from unidist.pipeline.models import Model
from unidist.pipeline.predictions import read_shard_of
from unidist.pipeline.run import Run
from unidist.report import REPORT, crops, metrics
from unidist.report.contents import Contents, Sample
from unidist.report.drawing import draw_detections, jpeg_bytes
from unidist.state.stage import fingerprint
from unidist.training import LOSS_CURVE

_SAMPLES, _SAMPLE_SIDE, _SHOWN_SCORE = 3, 480, 0.5  # for each data set


def write_report(run: Run, space: LabelSpace, models: Sequence[Model]) -> None:
    """`models` are those that have just been evaluated."""
    from unidist.report.run_page import run_page  # matplotlib is slow to import

    contents = Contents(
        run.config.output.name,
        space,
        [*run.datasets, *run.unseen],
        run.problems,
        {label: strip for own in run.datasets for label, strip in zip(own.labels, _strips(run, own), strict=True)},
        run.review,
        _classes_by_lambda(run, run.review) if run.review else (),
        metrics.read_metrics(run.config.output / metrics.FILE) if models else {},
        {own.stage.name: _losses(own) for own in models if LOSS_CURVE in own.stage.files},
        _samples(run, models[-1]) if models else (),
        has_checked_images=run.has_images,
    )
    run.publish(REPORT, run_page(contents))


def _strips(run: Run, dataset: Dataset) -> list[bytes]:
    """From validation, whose boxes decided; and from training where those are too few."""
    chosen: list[list[crops.BoxInImage]] = [[] for _ in dataset.labels]
    for split in (own for name in ("val", "train") if (own := dataset.splits.get(name)) and own.image_folder):
        if any(len(own) < crops.COUNT for own in chosen):
            chosen = [(own + more)[: crops.COUNT] for own, more in zip(chosen, _examples(split), strict=True)]
    if not any(chosen):
        return [b""] * len(chosen)
    pictures = [own.images_digest() for own in dataset.splits.values()]
    places = [[(own.file.name, own.xywh) for own in examples] for examples in chosen]
    stage = run.stage("crops", version=1, dataset=dataset.name, pictures=pictures, places=fingerprint(places))
    if not stage.done:
        drawn = map_in_batches(map_in_threads, _draw_strips, None, chosen, f"Cutting out examples of {dataset.name}")
        stage.finish({"strips.msgpack": msgspec.msgpack.encode(drawn)})
    return msgspec.msgpack.decode(stage.read("strips.msgpack"))


def _examples(split: Annotations) -> Iterator[list[crops.BoxInImage]]:
    """For each label. Where only the annotations were checked, the images are yet to be found."""
    assert split.image_folder is not None
    finder = None if split.images.bytes.any() else ImageFinder(split.image_folder.files())
    for boxes in crops.choose_boxes(split):
        examples = []
        for image, xywh in zip(split.boxes.image[boxes].tolist(), split.boxes.xywh[boxes].tolist(), strict=True):
            name = split.images.file[image].as_py()
            if name := finder.find(name) if finder else name:
                examples.append(crops.BoxInImage(split.image_folder / name, split.image_file(image)[1], xywh))
        yield examples


def _draw_strips(_: None, labels: Sequence[list[crops.BoxInImage]]) -> list[bytes]:
    return [crops.draw_strip(examples) for examples in labels]


def _classes_by_lambda(run: Run, review: Review) -> list[tuple[float, int]]:
    config, costs = run.config.unify, fingerprint(sorted(review.findings.tried.costs.items()))
    settings = [config.lambda_, config.tau, config.weighting, review.rules.forced, review.rules.forbidden]
    stage = run.stage("lambdas", version=1, labels=len(run.labels), costs=costs, settings=settings)
    if not stage.done:
        stage.finish({"classes.json": msgspec.json.encode(review.classes_by_lambda())})
    return msgspec.json.decode(stage.read("classes.json"), type=list[tuple[float, int]])


def _losses(model: Model) -> dict[str, Floats]:
    table = csv.read_csv(io.BytesIO(model.stage.read(LOSS_CURVE)))
    return {name: table[name].cast("float64").to_numpy() for name in table.column_names}


def _samples(run: Run, model: Model) -> list[Sample]:
    samples = []
    for dataset, split in run.splits("val").items():
        columns = model.space.class_ids(split.labels)
        stage, names = scored_detections(run, model, split, columns), [model.space.classes[own].name for own in columns]
        for row in np.unique(np.linspace(0, len(split.images) - 1, _SAMPLES).astype(int)).tolist():
            try:
                picture = load_image(*split.image_file(row))
            except UndecodableError:
                continue
            found = read_shard_of(stage, row)
            found = found.take(np.flatnonzero((found.image == row) & (found.score > _SHOWN_SCORE)))
            samples.append(Sample(f"{dataset}: {split.images.file[row].as_py()}", _drawn(picture, found, names)))
    return samples


def _drawn(picture: Image.Image, found: Detections, names: Sequence[str]) -> bytes:
    scale = _SAMPLE_SIDE / max(picture.size)
    small = picture.resize([max(round(side * scale), 1) for side in picture.size])
    rows = zip(found.label, found.score, (found.xywh * scale).tolist(), strict=True)
    return jpeg_bytes(draw_detections(small, [(names[label], score, box, None) for label, score, box in rows]), 80)
