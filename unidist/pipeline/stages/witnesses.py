"""The stages behind `cost: auto`: embeddings of a sample of each label's boxes, and of its name."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from unidist.console import log
from unidist.data.dataset import Dataset
from unidist.data.images.crops import sample_crops
from unidist.data.labels import Label, find_label
from unidist.errors import ModelUnavailableError
from unidist.labelspace.review.findings import Findings
from unidist.labelspace.settings import UnifyConfig
from unidist.labelspace.solve.search import search
from unidist.labelspace.witnesses.jury import Jury
from unidist.labelspace.witnesses.looks import CropEmbeddings, compare_looks, looks_witness
from unidist.labelspace.witnesses.names import NameEmbeddings, as_phrase, is_meaningful, names_witness, words_of
from unidist.parallel import Item, Map, Result, Shared, in_batches
from unidist.pipeline.packages import missing_packages
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.shards import numbered, read_shards, write_shards
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import array_bytes, checksum, fingerprint
from unidist.storage import Location

_CROPS_PER_LABEL = 32
_CROPS_PER_SHARD = 64


def hear_witnesses(workspace: Workspace, data: CheckedData, config: UnifyConfig) -> Findings:
    """Cost the merges by what the labels' boxes look like, and by their names. A missing model costs its witness."""
    labels = data.labels
    crops, names = None, None
    try:
        crops = embed_sampled_crops(workspace, data, config.image_model)
    except ModelUnavailableError as error:
        log.warning("%s So the labels' boxes are not compared. unify.image_model may name a folder.", error)
    try:
        names = embed_label_names(workspace, labels, config)
    except ModelUnavailableError as error:
        log.warning("%s So only equal names count. unify.text_model may name a folder.", error)
    jury = seat_jury(labels, crops, names)
    tried = search(labels, jury.pairs(labels, config.tau), jury.costs, config.search_limit)
    return Findings(labels, config, tried, jury=jury)


def seat_jury(labels: Sequence[Label], crops: CropEmbeddings | None, names: NameEmbeddings | None) -> Jury:
    if crops is None:
        return Jury([names_witness(labels, names, None)])
    looks = compare_looks(crops, labels)
    return Jury([looks_witness(looks, labels), names_witness(labels, names, looks.sure_pairs)])


def embed_sampled_crops(workspace: Workspace, data: CheckedData, model: str | Location) -> CropEmbeddings | None:
    """Return the embeddings of all data sets that have images, or None if there is none."""
    parts, first_label = [], 0
    for dataset in data.datasets:
        if (crops := _embed_dataset(workspace, dataset, model)) is None:
            log.warning("Found no boxes with images in %s, so only its names speak for its merges.", dataset.name)
        else:
            parts.append(replace(crops, label=crops.label + first_label))
        first_label += len(dataset.labels)
    return CropEmbeddings.concatenate(parts) if parts else None


def embed_label_names(workspace: Workspace, labels: Sequence[Label], config: UnifyConfig) -> NameEmbeddings:
    named = [(index, label.name) for index, label in enumerate(labels) if is_meaningful(label)]
    described = [(find_label(name, labels, "unify.descriptions"), text) for name, text in config.descriptions.items()]
    stage = workspace.stage("names", version=1, model=_digest(config.text_model), names=named, descriptions=described)
    if not stage.done:
        _require_transformers()
        from unidist.models.embedders import SentenceEmbedder

        embed = SentenceEmbedder(str(config.text_model))
        # One data set's `potted plant` shows where to cut another's `pottedplant`.
        phrases = [words for _, name in named if len(words := words_of(name)) > 1]
        vocabulary = embed.vocabulary.union(*phrases)
        texts = [*(as_phrase(name, vocabulary) for _, name in named), *(text for _, text in described)]
        stage.finish({"vectors.npz": array_bytes({"vector": embed(texts)})})
    positions = np.array([index for index, _ in (*named, *described)], np.int64)
    return NameEmbeddings(positions, stage.read_arrays("vectors.npz")["vector"].astype(np.float64))


def _embed_dataset(workspace: Workspace, dataset: Dataset, model: str | Location) -> CropEmbeddings | None:
    """Each data set is a stage of its own, so that adding one embeds no other again. Test splits stay unseen."""
    splits = [split for name, split in dataset.splits.items() if name != "test" and split.image_folder]
    crops = sample_crops(splits, _CROPS_PER_LABEL) if splits else []
    if not crops:
        return None
    stage = workspace.stage(
        "embeddings",
        version=1,
        model=_digest(model),
        dataset=dataset.name,
        images=[split.images_digest() for split in splits],
        crops=fingerprint([(crop.file.name, crop.corners) for crop in crops]),
    )
    if not stage.done:
        _require_transformers()
        from unidist.models.embedders import ImageEmbedder, embed_crops, model_folder

        model_folder(str(model))  # A model that cannot be had is noticed here, and not in every actor.
        embedder = ImageEmbedder(str(model), "cuda" if workspace.on_gpu else "cpu")
        shards = numbered(in_batches(crops, _CROPS_PER_SHARD))
        write_shards(
            stage, shards, _mapper(workspace), embed_crops, embedder, f"Looking at the boxes of {dataset.name}"
        )
    vectors = np.concatenate([shard["vector"] for shard in read_shards(stage)]).astype(np.float64)
    embeddings = CropEmbeddings(
        label=np.array([crop.label for crop in crops]),
        image=np.unique([str(crop.file) for crop in crops], return_inverse=True)[1],
        side=np.array([crop.side for crop in crops]),
        vector=vectors,
    )
    return embeddings.take(np.flatnonzero(vectors.any(axis=1)))


def _mapper(workspace: Workspace) -> Map:
    """On one machine without a GPU, torch's threads use every core, and Ray would only add its start and its memory."""
    actors = workspace.cost_actors
    if actors == "auto" and (workspace.on_gpu or not workspace.cluster.is_local):
        actors = workspace.worker_count
    return _map_here if actors in ("auto", 0) else workspace.cluster.actors(int(actors), gpu=workspace.on_gpu)


def _map_here(function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]) -> Iterator[Result]:
    return (function(shared, item) for item in items)


def _digest(model: str | Location) -> object:
    """Stands for a model in fingerprints: its name on the hub, or its files' content."""
    return model if isinstance(model, str) else {name: checksum((model / name).read()) for name in model.children()}


def _require_transformers() -> None:
    if missing := missing_packages(("torch", "transformers")):
        raise ModelUnavailableError(f"Pretrained models need {' and '.join(missing)}; see docs/install.md.")
