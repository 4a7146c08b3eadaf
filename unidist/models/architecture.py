"""The shape of a detector's network."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

# The limits are checked when a model's config is read.
Count = Annotated[int, Meta(gt=0, lt=2**31)]
Share = Annotated[float, Meta(ge=0, le=1)]


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build the network, except the number of classes."""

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
