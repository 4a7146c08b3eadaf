"""Training images that stand in where a validation split has too few boxes of a label to judge a merge."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from unidist.data.hierarchy import with_relatives
from unidist.data.table import ABSENT, Annotations, Boxes, Images, Indices, Verified, run_starts


def top_up_images(val: Annotations, train: Annotations, wanted: int) -> Annotations:
    """The images of `train` that bring each label up to `wanted` boxes, as far as it has them."""
    lacking = wanted - np.bincount(_counting(val)[1], minlength=len(val.labels))
    row, label = _counting(train)
    # Files are often sorted by scene. One shuffle for all labels spreads the choice, and lets them share images.
    place = np.random.default_rng(0).permutation(len(train.images))[train.boxes.image[row]]
    order = np.lexsort((place, label))
    row, label = row[order], label[order]
    needed = np.arange(len(row)) - run_starts(label, len(val.labels))[label] < lacking[label]
    return train.of_images(np.unique(train.boxes.image[row[needed]]))


def topped_up(val: Annotations, more: Annotations) -> Annotations:
    """The boxes of both, with the images of `val` first. Ids, files and masks are lost."""
    first = len(val.images)
    images, boxes = first + len(more.images), len(val.boxes) + len(more.boxes)
    parts = val.boxes, replace(more.boxes, image=more.boxes.image + first)
    columns = {
        name: np.concatenate([vars(part)[name] for part in parts]) if isinstance(own, np.ndarray) else pa.nulls(boxes)
        for name, own in vars(val.boxes).items()
    }
    verified = None
    if val.verified is not None or more.verified is not None:
        later = _verified(more)
        verified = Verified.concatenate([_verified(val), replace(later, image=later.image + first)])
    sizes = np.concatenate([val.images.size, more.images.size])
    unnamed = Images.of(pa.array(range(images)), pa.nulls(images), sizes)
    return replace(val, images=unnamed, boxes=Boxes(**columns), verified=verified, image_folder=None)


def _verified(split: Annotations) -> Verified:
    """A split that is not federated has looked for every label in every image."""
    if split.verified is not None:
        return split.verified
    image, label = np.indices((len(split.images), len(split.labels)), np.int32).reshape(2, -1)
    return Verified(image, label, np.full(len(image), ABSENT, np.int8))


def _counting(split: Annotations) -> tuple[Indices, Indices]:
    """The row and the label of each box that AP asks for. In a hierarchy, it is there for its ancestors too."""
    row, label = with_relatives(split.boxes.label, split.ancestors)
    counts = ~(split.boxes.crowd | split.boxes.ignore)[row]
    return row[counts], label[counts]
