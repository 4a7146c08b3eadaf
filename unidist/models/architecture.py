"""The shape of a detector's network, as far as code outside its family needs to know it."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from msgspec import Meta, Struct, field

from unidist.data.table import Annotations, Flags

LONGEST_SIDE = 5 / 3  # of `image_size`: 1333 for 800

# The limits are checked when a model's config is read.
Count = Annotated[int, Meta(gt=0, lt=2**31)]
Share = Annotated[float, Meta(ge=0, le=1)]
Tuned = Literal["head", "transformer", "all"]


class Architecture:
    """A family subclasses this as a frozen dataclass. Its fields are stored with a model, and count in fingerprints."""

    family: str  # its key in `FAMILIES`
    image_size: int  # the short side of an image as the network sees it, in pixels
    resolutions: tuple[tuple[int, int], ...] = ()  # if there are any, they decide instead; see `resolution`
    is_square: bool = False  # whether images are squeezed to `image_size` on both sides
    stages: int = 1  # how many logits a box has for each class
    masks: bool = False

    @property
    def title(self) -> str:
        """What messages call the network."""
        return self.family

    @property
    def sides(self) -> str:
        """The sizes that images are seen at, for messages."""
        return " or ".join(str(side) for side in sorted({side for _, side in self.resolutions} or {self.image_size}))

    @property
    def has_frozen_backbone(self) -> bool:
        """Whether the backbone's features can be computed once, and stored in place of the images."""
        return False

    @property
    def has_softmax(self) -> bool:
        """Whether raising one class's score lowers the others'."""
        return False

    def suited_to(self, splits: Sequence[Annotations]) -> Self:
        """Return the architecture for a new model that will learn from these training splits."""
        return self


class SoftmaxGroups(Struct, frozen=True):
    """Which classes share a softmax: those of one group, unless one is an ancestor of the other."""

    group: list[int] = field(name="teams")  # of each class
    ancestors: list[list[int]]  # of each class

    @classmethod
    def one_for(cls, classes: int) -> Self:
        return cls([0] * classes, [[]] * classes)

    def competing(self) -> Flags:
        """Return (C, C): whether two classes share a softmax, so that no object is of both."""
        competing = np.equal.outer(self.group, self.group)
        for child, ancestors in enumerate(self.ancestors):
            competing[child, [child, *ancestors]] = competing[ancestors, child] = False
        return competing

    def extended(self, classes: int) -> "SoftmaxGroups":
        """Return the groups of so many classes: these, and then others that are each alone in a group."""
        added, first = classes - len(self.group), max(self.group, default=-1) + 1
        return SoftmaxGroups([*self.group, *range(first, first + added)], self.ancestors + [[]] * added)
