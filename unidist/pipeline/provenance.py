"""What an output's results were made from, as far as its resolved config does not say. It is part of published.json."""

import msgspec

from unidist.config import Override
from unidist.data.table import Annotations


class SplitDigest(msgspec.Struct, frozen=True, omit_defaults=True):
    """Stands for a split's content."""

    boxes: str
    images: str
    masks: str | None = None  # only for a result that depends on them

    @classmethod
    def of(cls, split: Annotations, *, masks: bool = False) -> "SplitDigest":
        return cls(split.boxes_digest(), split.images_digest(), split.masks_digest() if masks else None)

    def fits(self, split: Annotations) -> bool:
        return self == self.of(split, masks=self.masks is not None)


class Provenance(msgspec.Struct):
    address: str = ""  # of the output, when its resolved config was written
    overrides: dict[str, Override] = {}  # that were given on the command line
    rules: str | None = None  # the content of the rules file, as JSON; None if that is not known
    datasets: list[str] = []  # all that the output has had, in the order in which they came
    keeps_map_cost: bool = False  # where `map` may have been the default that the config relies on
    keeps_training_defaults: bool = False  # likewise, for the settings that choose a training's images
    partitioned: dict[str, str] = {}  # the digest of the partitioned model behind a result
    splits: dict[str, dict[str, SplitDigest]] = {}  # by result, then by the split's title
