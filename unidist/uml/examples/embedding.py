"""From images to features, through a timm backbone or the label space's vision transformer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from unidist.console import log
from unidist.data.images.decoding import UndecodableError
from unidist.data.table import Arrays
from unidist.errors import InputError, suggest
from unidist.storage import Location
from unidist.uml.examples.crops import Crop
from unidist.uml.examples.table import Features
from unidist.uml.settings import is_transformer

IMAGES_PER_BATCH = 32


@dataclass(frozen=True)
class Backbone:
    name: str
    weights: Location | None  # None for the pretrained ones
    image_size: int | None
    squeeze: bool = False  # Make the whole image square, rather than cut out its middle: a box has no margin.
    device: str = "cpu"

    def on(self, gpu: bool) -> Self:
        return replace(self, device="cuda" if gpu else "cpu")


def embed(backbone: Backbone, crops: Sequence[Crop]) -> Arrays:
    """Return `decoded`, a flag for each crop, and `features`, a row for each that was."""
    if is_transformer(backbone.name):
        from unidist.models.embedders import ImageEmbedder, embed_crops

        embedder = ImageEmbedder(backbone.name, backbone.device)
        return decoded_rows(crops, embed_crops(embedder, [crop.as_box() for crop in crops])["vector"])
    import torch

    network, transform = _loaded(backbone)
    pixels = []
    decoded = np.zeros(len(crops), bool)
    for position, crop in enumerate(crops):
        try:
            pixels.append(transform(crop.load()))
            decoded[position] = True
        except UndecodableError as error:
            log.warning("%s, and is left out.", error)
    if not pixels:
        return {"decoded": decoded, "features": np.zeros((0, 0), np.float32)}
    with torch.inference_mode():
        return {"decoded": decoded, "features": network(torch.stack(pixels).to(backbone.device)).cpu().numpy()}


def decoded_rows(crops: Sequence[Crop], vectors: Features) -> Arrays:
    """Put a vision transformer's vectors, which are zero where an image failed, into the form of `embed`."""
    decoded = vectors.any(axis=1)
    for position in np.flatnonzero(~decoded).tolist():
        log.warning("%s: this image cannot be decoded, and is left out.", crops[position].file)
    return {"decoded": decoded, "features": vectors[decoded]}


def full_name(name: str) -> str:
    """Return the name with the tag of its weights: timm's default tag may change, and a saved metric must not."""
    import timm

    if not timm.is_model(name):
        raise InputError(f"features.backbone: timm has no model '{name}'.{suggest(name, timm.list_models())}")
    try:
        known = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(f"features.backbone: {error}") from error
    return f"{known.architecture}.{known.tag}" if known and known.tag else name


@lru_cache(maxsize=1)
def _loaded(backbone: Backbone) -> tuple[Any, Any]:
    """Return the network, and the transform that makes its input of an image."""
    import timm
    import torch

    try:
        network = timm.create_model(backbone.name, pretrained=backbone.weights is None, num_classes=0)
    except Exception as error:  # timm and the hub's client raise many unrelated types
        raise InputError(
            f"features.backbone: cannot build '{backbone.name}': {error} "
            "Its weights come from huggingface.co; without access, give `features.weights`."
        ) from error
    if backbone.weights is not None:
        _load_weights(network, backbone.name, backbone.weights)
    size = {"img_size": backbone.image_size} if backbone.image_size else {}
    settings = timm.data.resolve_model_data_config(network, size)
    if backbone.squeeze:
        settings |= {"crop_mode": "squash", "crop_pct": 1.0}
    network.eval()
    try:
        with torch.inference_mode():
            network(torch.zeros(1, *settings["input_size"]))
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"features.image_size: '{backbone.name}' does not take this size. Leave it out.") from error
    return network.to(backbone.device), timm.data.create_transform(**settings)


def _load_weights(network: Any, name: str, file: Location) -> None:
    import safetensors.torch

    try:  # Not strict: the file may also hold the classifier, which we leave off.
        missing = network.load_state_dict(safetensors.torch.load(file.read()), strict=False).missing_keys
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise InputError(f"{file}: these are not safetensors weights of '{name}': {error}") from error
    if missing:
        raise InputError(f"{file}: these are not the weights of '{name}': {missing[0]} is missing.")
