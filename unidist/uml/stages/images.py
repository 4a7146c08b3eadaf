"""A sweep's examples while they are images, and the stage that makes features of them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from unidist.config import FILE as CONFIG_FILE
from unidist.config import load_config
from unidist.data.table import Arrays
from unidist.distributed.cluster import Cluster
from unidist.errors import InputError
from unidist.labelspace import space as space_file
from unidist.labelspace.align import bind
from unidist.labelspace.space import read_label_space
from unidist.parallel import in_batches
from unidist.pipeline.packages import require_packages
from unidist.pipeline.run import Run
from unidist.pipeline.shards import numbered, read_shards, write_shards
from unidist.state.stage import Stage, checksum, fingerprint
from unidist.storage import Location
from unidist.uml.config import SweepConfig
from unidist.uml.crops import Crop, draw_boxes, list_images
from unidist.uml.embedding import IMAGES_PER_BATCH, Backbone, embed, full_name
from unidist.uml.examples import Examples


def example_crops(config: SweepConfig, cluster: Cluster) -> list[Crop]:
    source = config.examples
    if source.run is None:
        assert source.pictures is not None
        return list_images(source.pictures, ("domain", "class"), config.not_examples)
    return _boxes_of_run(source.run, config, cluster)


def _boxes_of_run(folder: Location, config: SweepConfig, cluster: Cluster) -> list[Crop]:
    """The run is only read. Its test splits stay out, since the sweep's own splits are drawn from all it gets."""
    if not (folder / CONFIG_FILE).is_file() or not (folder / space_file.FILE).is_file():
        raise InputError(f"{folder}: this is not the output of `unidist run` or `unidist unify`. Check examples.run.")
    run = Run(load_config(folder / CONFIG_FILE).model_copy(update={"output": config.output, "unseen": {}}), cluster)
    run.require_images()
    space = bind(read_label_space(folder / space_file.FILE), run.labels, folder / space_file.FILE)
    uses = Counter(space.class_ids(run.labels))
    names = Counter(unified.name for unified in space.classes)
    shared = {
        index: own.name if names[own.name] == 1 else f"{own.name}#{index}"
        for index, own in enumerate(space.classes)
        if uses[index] > 1
    }
    if len(shared) < 2:
        raise InputError(f"{folder}: its data sets share {len(shared)} classes, and a metric needs two to tell apart.")
    most, crops = config.examples.per_class + 2 * config.examples.held_out, []
    for dataset in run.datasets:
        classes = {label: shared[own] for label, own in enumerate(space.class_ids(dataset.labels)) if own in shared}
        drawn: list[Crop] = []
        for split in ("train", "val"):
            if split in dataset.splits:
                taken = Counter(crop.label for crop in drawn)
                wanted = {label: (name, most - taken[name]) for label, name in classes.items()}
                drawn += draw_boxes(dataset.splits[split], wanted, dataset.name)
        crops += drawn
    return crops


def choose_backbone(config: SweepConfig) -> Backbone:
    require_packages(("torch", "timm"), "Features in .npz or .mat files need neither torch nor timm.")
    return Backbone(
        full_name(config.features.backbone),
        config.features.weights,
        config.features.image_size,
        config.examples.run is not None,
    )


def embed_crops(
    crops: Sequence[Crop], title: str, backbone: Backbone, config: SweepConfig, cluster: Cluster
) -> Examples:
    stage = Stage(
        config.output,
        "features",
        version=1,
        backbone=[
            backbone.name,
            backbone.weights and checksum(backbone.weights.read()),
            backbone.image_size,
            backbone.squeeze,
        ],
        crops=fingerprint([(crop.name, crop.bytes, crop.corners) for crop in crops]),
    )
    if not stage.done:
        gpu = cluster.uses_gpus(config.features.gpu)
        mapper = cluster.actors(cluster.workers(config.workers, gpu=gpu), gpu=gpu)
        shards = numbered(in_batches(crops, IMAGES_PER_BATCH))
        write_shards(stage, shards, mapper, embed, backbone.on(gpu), f"Computing the features of {title}")
    return as_examples(crops, read_shards(stage))


def as_examples(crops: Sequence[Crop], shards: Sequence[Arrays]) -> Examples:
    decoded = np.concatenate([shard["decoded"] for shard in shards])
    if not decoded.any():
        raise InputError(f"{crops[0].file}: neither this nor any other of these images can be decoded.")
    features = np.concatenate([shard["features"] for shard in shards if shard["decoded"].any()])
    classes, domains, names = np.array([(crop.label, crop.domain, crop.name) for crop in crops])[decoded].T
    return Examples(features, classes, domains, names)
