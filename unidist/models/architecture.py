"""The shape of a detector's network, as far as code outside its family needs to know it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

LONGEST_SIDE = 5 / 3  # of `image_size`: 1333 for 800

# The limits are checked when a model's config is read.
Count = Annotated[int, Meta(gt=0, lt=2**31)]
Share = Annotated[float, Meta(ge=0, le=1)]
Tuned = Literal["transformer", "all"]


class Architecture:
    """A family subclasses this as a frozen dataclass. Its fields are stored with a model, and count in fingerprints."""

    family: str  # its key in `FAMILIES`
    image_size: int  # the short side of an image as the network sees it, in pixels
    is_square: bool = False  # whether images are squeezed to `image_size` on both sides
    stages: int = 1  # how many logits a box has for each class
    masks: bool = False

    @property
    def title(self) -> str:
        """What messages call the network."""
        return self.family

    @property
    def has_frozen_backbone(self) -> bool:
        """Whether the backbone's features can be computed once, and stored in place of the images."""
        return False


class SoftmaxGroups(Struct, frozen=True):
    """Which classes share a softmax: those of one group, unless one is an ancestor of the other."""

    group: list[int] = field(name="teams")  # of each class
    ancestors: list[list[int]]  # of each class

    def extended(self, classes: int) -> "SoftmaxGroups":
        """Return the groups of so many classes: these, and then others that are each alone in a group."""
        added, first = classes - len(self.group), max(self.group, default=-1) + 1
        return SoftmaxGroups([*self.group, *range(first, first + added)], self.ancestors + [[]] * added)
