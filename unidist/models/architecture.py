"""The shape of a detector's network."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build the network, but for the number of classes."""

    backbone: str
    norm: Literal["frozen", "group"]  # batch norm needs pretrained statistics: batches are too small
    image_size: int
    pyramid_width: int
    head_width: int
    pool_size: int
    anchor_scale: int  # the smallest anchor of a level, in strides
    train_proposals: int
    test_proposals: int
    regions: int  # sampled from each training image
    foreground_share: float
    masks: bool = False
