"""Applying a saved metric, in this process."""

from collections.abc import Iterator, Sequence

from unidist.console import track
from unidist.data.images.decoding import IMAGE_SUFFIXES
from unidist.errors import InputError
from unidist.parallel import in_batches
from unidist.storage import Location
from unidist.uml.examples.crops import Crop, list_images
from unidist.uml.examples.embedding import IMAGES_PER_BATCH, Backbone, embed
from unidist.uml.examples.feature_files import SUFFIXES, read_features, require_width
from unidist.uml.examples.table import Examples
from unidist.uml.stages.images import as_examples, require_torch
from unidist.uml.sweep.metric import Metric, load_metric


def classify(source: Location, inputs: Sequence[Location]) -> Iterator[tuple[str, str, float]]:
    """Yield each example's address, its class, and that class's share of the votes."""
    metric = load_metric(source)
    for given in inputs:
        folder = given if given.is_folder() else given.parent
        examples = _examples(given, metric)
        require_width(examples, len(metric.preparation.mean), given, source)
        classes, shares = metric.classify(examples.features)
        addresses = [str(folder / name) for name in examples.names.tolist()]
        yield from zip(addresses, classes.tolist(), shares.tolist(), strict=True)


def _examples(given: Location, metric: Metric) -> Examples:
    """Read the features in a file or folder, or compute those of its images. If it has both, the metric decides."""
    is_folder = given.is_folder()
    if not is_folder and not given.is_file():
        raise InputError(f"{given}: there is no such file or folder. Check the path.")
    suffixes = {(given / name).suffix for name in given.files()} if is_folder else {given.suffix}
    has_images = not suffixes.isdisjoint(IMAGE_SUFFIXES)
    if has_images and metric.backbone is not None:
        crops = list_images(given) if is_folder else [Crop(given, given.name, 0)]
        return _embed_here(crops, metric.backbone, f"Classifying {given}")
    if not suffixes.isdisjoint(SUFFIXES):
        return read_features(given, labelled=False)
    if has_images:
        raise InputError(f"{given}: this metric was learned on features from files, so it takes only such features.")
    raise InputError(f"{given}: found neither images nor features. Give {', '.join(IMAGE_SUFFIXES + SUFFIXES)}.")


def _embed_here(crops: Sequence[Crop], backbone: Backbone, title: str) -> Examples:
    require_torch()
    import torch

    backbone = backbone.on(torch.cuda.is_available())
    shards = []
    with track(title, len(crops)) as tracker:
        for batch in in_batches(crops, IMAGES_PER_BATCH):
            shards.append(embed(backbone, batch))
            tracker.advance(len(batch))
    return as_examples(crops, shards)
