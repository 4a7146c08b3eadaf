"""Applying a saved metric, in this process."""

from collections.abc import Iterator, Sequence

from unidist.console import track
from unidist.data.images.decoding import IMAGE_SUFFIXES
from unidist.errors import InputError
from unidist.parallel import in_batches
from unidist.pipeline.packages import require_packages
from unidist.storage import Location
from unidist.uml.crops import Crop, list_images
from unidist.uml.embedding import IMAGES_PER_BATCH, embed
from unidist.uml.examples import Examples
from unidist.uml.feature_files import SUFFIXES, read_features, require_width
from unidist.uml.saved import Metric, load_metric
from unidist.uml.stages.images import as_examples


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
    is_folder = given.is_folder()
    if not is_folder and not given.is_file():
        raise InputError(f"{given}: there is no such file or folder. Check the path.")
    suffixes = {(given / name).suffix for name in given.files()} if is_folder else {given.suffix}
    if suffixes.isdisjoint(IMAGE_SUFFIXES) or (metric.backbone is None and not suffixes.isdisjoint(SUFFIXES)):
        if suffixes.isdisjoint(SUFFIXES):
            raise InputError(
                f"{given}: found neither images nor features. Give {', '.join(IMAGE_SUFFIXES + SUFFIXES)}."
            )
        return read_features(given, labelled=False)
    if metric.backbone is None:
        raise InputError(f"{given}: this metric was learned on features from files, so it takes only such features.")
    require_packages(("torch", "timm"), "Features in .npz or .mat files need neither torch nor timm.")
    import torch

    crops = list_images(given) if is_folder else [Crop(given, given.name, 0)]
    backbone, shards = metric.backbone.on(torch.cuda.is_available()), []
    with track(f"Classifying {given}", len(crops)) as tracker:
        for batch in in_batches(crops, IMAGES_PER_BATCH):
            shards.append(embed(backbone, batch))
            tracker.advance(len(batch))
    return as_examples(crops, shards)
