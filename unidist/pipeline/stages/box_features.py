"""How boxes look, for the audit: as far as possible from what other stages have stored."""

from collections.abc import Sequence

import numpy as np

from unidist.completion.audit import Embed
from unidist.completion.wrong_labels import Features
from unidist.config import Config
from unidist.data.images.crops import BoxCrop
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.embeddings import crop_vectors, crops_to_embed
from unidist.pipeline.workspace import Workspace


def embedder(workspace: Workspace, config: Config, data: CheckedData) -> Embed:
    """Return an `Embed` that looks at no crop twice, and starts from the sample that `unify` has stored."""
    unsampled = {dataset.name: dataset for dataset in data.datasets}
    known: dict[object, Features] = {}

    def learn(crops: Sequence[BoxCrop], dataset: str, title: str) -> None:
        vectors = crop_vectors(workspace, crops, config.unify.image_model, dataset, title)
        known.update(zip(map(_place, crops), vectors, strict=True))

    def embed(crops: Sequence[BoxCrop], dataset: str, title: str) -> Features:
        if dataset in unsampled:
            learn(crops_to_embed(unsampled.pop(dataset)), dataset, f"the boxes of {dataset}")
        learn([crop for crop in crops if _place(crop) not in known], dataset, title)
        return np.stack([known[_place(crop)] for crop in crops]) if crops else np.zeros((0, 0), np.float32)

    return embed


def _place(crop: BoxCrop) -> object:
    return crop.file, crop.image_size, tuple(round(side, 2) for side in crop.corners)
