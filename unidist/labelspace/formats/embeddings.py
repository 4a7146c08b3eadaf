"""crop_embeddings.npz: what a run's labels look like, so that a data set can be added without the earlier images."""

import io
from collections.abc import Sequence
from zipfile import BadZipFile

import numpy as np

from unidist.data.labels import Label
from unidist.data.table import renumbered
from unidist.errors import SourceError
from unidist.labelspace.witnesses.appearance import CropEmbeddings
from unidist.state.stage import array_bytes
from unidist.storage import Location

FORMAT = 1
FILE = "crop_embeddings.npz"


def embeddings_bytes(crops: CropEmbeddings, labels: Sequence[Label], model: str) -> bytes:
    header = {
        "format": np.array(FORMAT),
        "model": np.array(model),
        "labels": np.array([(label.dataset, label.id) for label in labels]),
    }
    return array_bytes(header | vars(crops) | {"vector": crops.vector.astype(np.float16)})


def read_embeddings(source: Location, labels: Sequence[Label], model: str) -> CropEmbeddings:
    """Return the stored crops of those among `labels`, which `model` must have embedded."""
    try:
        with np.load(io.BytesIO(source.read())) as file:
            if file["format"] > FORMAT:
                raise SourceError(source, f"this file has format {file['format']}. Upgrade unidist.")
            if file["model"] != model:
                raise SourceError(source, "another model made these embeddings. Set that run's unify.image_model.")
            crops = CropEmbeddings(file["label"], file["image"], file["side"], file["vector"].astype(np.float64))
            stored = [Label(dataset, label_id) for dataset, label_id in file["labels"].tolist()]
    except (BadZipFile, EOFError, KeyError, ValueError) as error:
        raise SourceError(source, "this file is damaged. Delete it, and run `unidist unify` there again.") from error
    position = {label: index for index, label in enumerate(labels)}
    return renumbered(crops, "label", np.array([position.get(label, -1) for label in stored]))
