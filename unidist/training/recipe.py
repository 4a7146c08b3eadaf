"""Everything that decides a model's weights, except the data. It needs no torch."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from unidist.models.architecture import Architecture
from unidist.models.family import Family, Optimizer, family_named

Precision = Literal["float32", "bfloat16", "float16"]

# The paper's schedules: the steps at which the rate drops tenfold, and then the last step.
SCHEDULES = {"2x": (120_000, 160_000, 180_000), "6x": (480_000, 500_000, 540_000), "8x": (660_000, 700_000, 720_000)}
_WARM_UP_STEPS = 4000
_FIRST_SHARE = 0.00025  # of the rate, where the warm-up begins


@dataclass(frozen=True)
class Recipe:
    """Fields at their default do not count in a training's key. Give a new one the default that changes nothing."""

    architecture: Architecture
    weights: str  # "pretrained", "random", "start", or the checksum of a file
    steps: int
    batch: int
    micro_batch: int
    learning_rate: float
    seed: int
    optimizer: Optimizer = "adamw"
    schedule: str = "cosine"
    precision: Precision = "float32"
    sizes: int | None = None  # how many lengths the short side is drawn from; None for any in its range
    hierarchy_loss: bool = True
    ignore_unlabelled: bool = True
    weight_decay: float = 0.05  # of AdamW
    largest_norm: float = 5.0  # of the gradient, with any optimiser but SGD
    averages_weights: bool = False
    favours_rare_labels: bool = False
    second_view: float = 0  # If not 0, each image's features are also stored mirrored and at this scale.
    revision: int = 1  # of the family's loss and augmentation

    @property
    def family(self) -> Family[Any]:
        return family_named(self.architecture.family)

    @property
    def micro_batches(self) -> list[range]:
        """Which of a step's images, in the order of their shapes, go through the network together."""
        return [range(self.batch)[start : start + self.micro_batch] for start in range(0, self.batch, self.micro_batch)]

    def rate_at(self, step: int) -> float:
        """Return a step's learning rate. A schedule keeps its shape at any number of steps."""
        if self.schedule == "cosine":
            warm_up = min(1.0, (step + 1) / min(self.steps / 10, 1000))
            return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2
        *drops, end = SCHEDULES[self.schedule]
        warmed = min(1.0, step / min(self.steps / 10, _WARM_UP_STEPS))
        dropped = sum(step * end >= drop * self.steps for drop in drops)
        return self.learning_rate * (_FIRST_SHARE * (1 - warmed) + warmed) / 10**dropped
