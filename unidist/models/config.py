"""A model's config.json. It needs no torch."""

from typing import Any, Generic

import msgspec

from unidist.errors import SourceError
from unidist.models import FAMILIES
from unidist.models.architecture import Count, SoftmaxGroups
from unidist.models.family import A, Family, family_named, stored_family_name
from unidist.parsing.json_files import decode_json
from unidist.storage import Location

FORMAT = 3  # Its architecture names the family. The Cascade R-CNN writes format 1, and the DETR family 2.
_MEANING = "a model's config"


class ModelConfig(msgspec.Struct, Generic[A], frozen=True, omit_defaults=True):
    """The keys that all families share. A file may have more."""

    format: int
    classes: Count
    architecture: A
    softmax_groups: SoftmaxGroups | None = msgspec.field(default=None, name="rivalry")
    backbone_sha256: str | None = None  # Models with the same frozen backbone share its stored features.
    feature_bytes_per_pixel: float = 0  # of the resized image

    @property
    def family(self) -> Family[A]:
        return family_named(self.architecture.family)


class _Header(msgspec.Struct):
    format: int
    architecture: dict[str, Any] = {}


def decode_model_config(data: bytes, source: Location) -> ModelConfig[Any]:
    """Decode the content of the file `source`, with the architecture of the family that it names."""
    header = decode_json(data, _Header, source, _MEANING)
    if header.format > FORMAT:
        cause = f"this file has format {header.format}, and this version of unidist reads up to {FORMAT}."
        raise SourceError(source, f"{cause} Upgrade unidist.")
    if (name := stored_family_name(header.architecture)) not in FAMILIES:
        raise SourceError(source, f"this version of unidist has no model family '{name}'. Upgrade unidist.")
    family = family_named(name)
    config = decode_json(data, ModelConfig[family.architecture], source, _MEANING)  # type: ignore[name-defined]
    if family.has_softmax_groups and config.softmax_groups is None:
        raise SourceError(source, f"this is not {_MEANING}: it has no `rivalry`.")
    if config.architecture.has_frozen_backbone and config.backbone_sha256 is None:
        raise SourceError(source, f"this is not {_MEANING}: it has no `backbone_sha256`.")
    return config
