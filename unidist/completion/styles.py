"""Classes that data sets draw differently, such as a helmet alone against the whole head.

If only a part of one label's boxes looks like the other's whole boxes, the first are drawn around more.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations

from unidist.data.labels import Label, references
from unidist.labelspace.space import LabelSpace
from unidist.labelspace.witnesses.appearance import Appearance, CropEmbeddings

CROPS_PER_LABEL = 24
WHOLE = "whole boxes"
PARTS = {  # left, top, right and bottom, as shares of a box
    WHOLE: (0.0, 0.0, 1.0, 1.0),
    "upper parts": (0.0, 0.0, 1.0, 0.6),
    "lower parts": (0.0, 0.4, 1.0, 1.0),
    "middles": (0.17, 0.17, 0.83, 0.83),
}

_FEWEST_IMAGES = 8
_CLEAR_GAIN = 0.05  # in similarity


def style_notes(by_part: Mapping[str, CropEmbeddings], labels: Sequence[Label], space: LabelSpace) -> Iterator[str]:
    """Yield a sentence for each pair of a class's labels that are drawn differently. `by_part` has all `PARTS`."""
    count, names, class_of = len(labels), references(labels), space.class_ids(labels)
    shifted = [replace(by_part[part], label=by_part[part].label + number * count) for number, part in enumerate(PARTS)]
    appearance = Appearance.of(CropEmbeddings.concatenate(shifted), len(PARTS) * count)
    similarity = appearance.similarity[:, :count].reshape(len(PARTS), count, count)
    for wider, narrower in permutations(range(count), 2):
        if class_of[wider] == class_of[narrower] and appearance.images[[wider, narrower]].min() >= _FEWEST_IMAGES:
            of_parts = similarity[:, wider, narrower]
            if of_parts.max() > of_parts[0] + _CLEAR_GAIN:
                yield (
                    f"{names[wider]} and {names[narrower]} seem to be drawn differently: the boxes of the second look "
                    f"like the {list(PARTS)[of_parts.argmax()]} of the first's (similarity {of_parts.max():.2f}, "
                    f"against {of_parts[0]:.2f} for the whole boxes)."
                )
