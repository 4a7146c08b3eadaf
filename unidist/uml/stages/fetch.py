"""Fetching web images for a sweep's classes."""

from collections.abc import Sequence

import numpy as np

from unidist.console import log
from unidist.data.images.decoding import UndecodableError, load_image
from unidist.data.images.likeness import SIGNATURE_LENGTH, Signatures, signature
from unidist.distributed.cluster import Cluster
from unidist.errors import InputError, suggest
from unidist.parallel import map_in_batches, map_in_threads
from unidist.storage import Location
from unidist.uml.config import SweepConfig
from unidist.uml.feature_files import read_features
from unidist.uml.stages.examples import FETCHED
from unidist.uml.stages.images import example_crops
from unidist.uml.web.fetch import Sources, fetch


def fetch_web_images(config: SweepConfig) -> tuple[Sources, Location]:
    """Return what was fetched, and where it is."""
    web, folder = config.web, config.output / FETCHED
    if not web.contact:
        raise InputError(
            "web.contact: the services want to be able to reach whoever runs a script. "
            "Give an email or web address; it is sent with every request."
        )
    if config.examples.features is not None:
        log.warning("The examples are features, so web images that repeat them cannot be told.")
        classes, files = (
            np.unique(read_features(config.examples.features, apart=config.not_examples).classes).tolist(),
            [],
        )
    else:
        with Cluster(config.cluster) as cluster:
            crops = example_crops(config, cluster)
        classes, files = sorted({crop.label for crop in crops}), [crop.file for crop in crops]
    for name in web.queries.keys() - set(classes):
        raise InputError(f"web.queries: the examples have no class '{name}'.{suggest(name, classes)}")
    for name in (name for name in classes if name.isdigit() and name not in web.queries):
        raise InputError(f"web.queries: the class '{name}' is only a number. Say what to search for.")
    if any(source is not None for source in (web.pictures, web.features, web.domain)):
        log.warning("The config names other web images, so a sweep will not use those that are fetched.")

    known = map_in_batches(map_in_threads, _signatures, None, files, "Looking at the examples")
    sources = fetch(
        classes, np.array(known, np.float32).reshape(-1, SIGNATURE_LENGTH), web, config.seed, config.output, folder
    )
    for name, harvest in sources.classes.items():
        if len(harvest.pictures) < web.keep:
            advice = "Run again later" if "unreachable" in harvest.skipped else "Try another of `web.queries`"
            log.warning("%s has %d images of %d. %s.", name, len(harvest.pictures), web.keep, advice)
    return sources, folder


def _signatures(_: None, files: Sequence[Location]) -> list[Signatures]:
    found = []
    for file in files:
        try:
            found.append(signature(load_image(file)))
        except UndecodableError:  # The sweep reports it.
            found.append(np.zeros(SIGNATURE_LENGTH, np.float32))
    return found
