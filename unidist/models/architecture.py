"""The shape of a detector's network."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

LONGEST_SIDE = 5 / 3  # of `image_size`: 1333 for 800

# The limits are checked when a model's config is read.
Count = Annotated[int, Meta(gt=0, lt=2**31)]
Share = Annotated[float, Meta(ge=0, le=1)]
Tuned = Literal["transformer", "all"]


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a Cascade R-CNN, except the number of classes."""

    backbone: str
    norm: Literal["frozen", "group"]  # batch norm needs pretrained statistics: batches are too small
    image_size: Count
    pyramid_width: Count
    head_width: Count
    pool_size: Count
    anchor_scale: Count  # the smallest anchor of a level, in strides
    train_proposals: Count
    test_proposals: Count
    regions: Count  # sampled from each training image
    foreground_share: Share
    masks: bool = False

    stages: ClassVar[int] = 3
    is_square: ClassVar[bool] = False

    @property
    def title(self) -> str:
        return self.backbone


@dataclass(frozen=True)
class DetrArchitecture:
    """How a model of the DETR family is fed and trained. transformers' config has the rest."""

    model_type: Literal["detr", "rt_detr", "rt_detr_v2", "d_fine"]
    image_size: Count
    is_square: bool  # whether images are squeezed to `image_size` on both sides
    pixel_mean: tuple[float, float, float]  # of values from 0 to 1
    pixel_deviation: tuple[float, float, float]
    tuned: Tuned

    stages: ClassVar[int] = 1
    masks: ClassVar[bool] = False

    @property
    def title(self) -> str:
        return f"the transformer of {self.model_type}" if self.tuned == "transformer" else self.model_type


AnyArchitecture = Architecture | DetrArchitecture


@dataclass(frozen=True)
class Rivalry:
    """Which classes exclude each other, for a model with a softmax: those of one team that are not above each other."""

    teams: list[int]
    ancestors: list[list[int]]

    def with_loners(self, classes: int) -> "Rivalry":
        """Return the rivalry among so many classes: these, and then others that have no rivals."""
        added, first_team = classes - len(self.teams), max(self.teams, default=-1) + 1
        return Rivalry([*self.teams, *range(first_team, first_team + added)], self.ancestors + [[]] * added)
