"""A model's config.json. It needs no torch."""

from dataclasses import dataclass

import msgspec

from unidist.errors import SourceError
from unidist.models import DETR_FORMAT
from unidist.models.architecture import LONGEST_SIDE, Architecture, Count, DetrArchitecture, Rivalry
from unidist.parsing.json_files import decode_json
from unidist.storage import Location

_MEANING = "a model's config"


@dataclass(frozen=True)
class CascadeConfig:
    format: int
    classes: Count
    architecture: Architecture


@dataclass(frozen=True)
class DetrConfig:
    """The file also has all keys of transformers' own config."""

    format: int
    classes: Count
    architecture: DetrArchitecture
    rivalry: Rivalry
    backbone_sha256: str


ModelConfig = CascadeConfig | DetrConfig


class _Kind(msgspec.Struct):
    format: int
    model_type: str = ""


def decode_model_config(data: bytes, source: Location) -> ModelConfig:
    kind = decode_json(data, _Kind, source, _MEANING)
    if kind.format > DETR_FORMAT:
        cause = f"this file has format {kind.format}, and this version of unidist reads up to {DETR_FORMAT}."
        raise SourceError(source, f"{cause} Upgrade unidist.")
    if kind.model_type:
        return decode_json(data, DetrConfig, source, _MEANING)
    return decode_json(data, CascadeConfig, source, _MEANING)


def preprocessor_config(architecture: DetrArchitecture) -> dict[str, object]:
    """Return the settings with which transformers prepares an image as we do."""
    size = architecture.image_size
    keeping_shape = {"shortest_edge": size, "longest_edge": round(LONGEST_SIDE * size)}
    return {
        "image_processor_type": "RTDetrImageProcessor" if architecture.is_square else "DetrImageProcessor",
        "size": {"height": size, "width": size} if architecture.is_square else keeping_shape,
        "do_normalize": True,
        "image_mean": architecture.pixel_mean,
        "image_std": architecture.pixel_deviation,
    }
