"""All the work on a config's images that takes time. The pipeline's subclass stores it, and shares it among actors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from unidist.console import track
from unidist.data.groups import hints
from unidist.data.groups.comparison import Overlap, compare
from unidist.data.groups.search import find_overlaps
from unidist.data.groups.sketches import SKETCH, Sketches
from unidist.data.images.inspection import IMAGES_PER_SHARD, ImageFile, inspect_images
from unidist.data.table import Arrays, Floats, Indices, joined_arrays
from unidist.parallel import in_batches, map_in_threads
from unidist.storage import Location

OVERLAPS_PER_SHARD = 128


@dataclass(frozen=True)
class Catalogue:
    """The images to search among. Several files may have one content."""

    contents: Indices  # ascending; see `Images.content`
    position: Indices  # of each file's content
    files: list[str]
    sizes: Indices  # (files, 2)


class Inspector:
    """Works in this process, and stores nothing."""

    def __init__(self) -> None:
        self._sketches: list[Sketches] = []

    def inspect(self, title: str, folder: Location, files: Sequence[ImageFile]) -> Arrays:
        """Return what `inspect_images` finds in a split's files, and keep their sketches for the search."""
        shards = []
        with track(f"Inspecting {title}", len(files)) as tracker:
            for shard in map_in_threads(inspect_images, folder, in_batches(files, IMAGES_PER_SHARD)):
                self._sketches.append(shard.pop("sketch"))
                shards.append(shard)
                tracker.advance(len(shard["state"]))
        return joined_arrays(shards)

    def sketches(self) -> Iterable[Sketches]:
        """Return the sketches of all images that have been inspected, a shard at a time."""
        return self._sketches

    def find_overlaps(self, catalogue: Catalogue) -> Arrays:
        """Return each `pair` of positions in `contents` that may overlap, and its `transform`."""
        sketches = np.zeros(len(catalogue.contents), SKETCH)
        for shard in self.sketches():
            position = np.searchsorted(catalogue.contents, shard["content"]).clip(max=len(sketches) - 1)
            is_wanted = catalogue.contents[position] == shard["content"]
            sketches[position[is_wanted]] = shard[is_wanted]
        namesakes, neighbours = hints.namesakes(catalogue.files), hints.neighbours(catalogue.files, catalogue.sizes)
        return find_overlaps(sketches, catalogue.position[namesakes], catalogue.position[neighbours])

    def compare(self, overlaps: Sequence[Overlap]) -> Floats:
        """Return how alike each two images are, or 0 if they show different scenes."""
        shards = map_in_threads(compare, None, in_batches(overlaps, OVERLAPS_PER_SHARD))
        return joined_arrays(list(shards))["score"]
