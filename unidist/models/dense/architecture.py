"""How a dense detector is fed and trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from unidist.data.table import Annotations
from unidist.models.architecture import Architecture, Count
from unidist.models.family import TrainingDefaults
from unidist.models.resolution import resolutions_for
from unidist.models.settings import ModelSettings

USUAL_BACKBONE = "facebook/dinov2-small"
TILE = 560  # pixels: the longest side that the backbone sees at once, since attention costs the square of the area
_SMALLEST_SIDE = {"tiny": 112, "auto": 224, "small": 224, "full": 560}


@dataclass(frozen=True)
class DenseArchitecture(Architecture):
    """The backbone's own sizes are beside this in config.json."""

    image_size: Count
    is_frozen: bool
    follows_boxes: bool  # whether `image_size` is only the least side, which small objects raise
    resolutions: tuple[tuple[Count, Count], ...] = ()
    family: str = "dense"

    @property
    def title(self) -> str:
        return "a dense head" if self.is_frozen else "a dense detector"

    @property
    def has_frozen_backbone(self) -> bool:
        return self.is_frozen

    def suited_to(self, splits: Sequence[Annotations]) -> Self:
        return replace(self, resolutions=resolutions_for(splits, self.image_size)) if self.follows_boxes else self


def new_architecture(settings: ModelSettings) -> DenseArchitecture:
    image_size = settings.image_size or _SMALLEST_SIDE[settings.preset]
    return DenseArchitecture(image_size, is_frozen=settings.tuned != "all", follows_boxes=not settings.image_size)


def training_defaults(settings: ModelSettings, architecture: DenseArchitecture) -> TrainingDefaults:
    shared = TrainingDefaults(
        16, 2, 1e-3, 12, (2000, 180_000), weights="start", optimizer="muon", favours_rare_labels=True, revision=2
    )
    if not architecture.is_frozen:
        return shared
    limits = (100 if settings.preset == "tiny" else 600, 20_000)
    return replace(shared, batch=4, learning_rate=1.5e-3, epochs=2.5, step_limits=limits, second_view=0.75)
