"""Ground truth in the layout that the kernels read."""

from typing import NamedTuple

import numpy as np

from unidist.data.hierarchy import verified_pairs, with_relatives
from unidist.data.table import Annotations, Flags, Floats, Indices, run_starts


class Truth(NamedTuple):
    """Boxes sorted by image, then label. In a hierarchy, a box is there once more for each ancestor."""

    first_box: Indices  # (images + 1,)
    row: Indices  # in the annotations
    label: Indices
    xywh: Floats
    crowd: Flags
    ignored: Flags  # crowds included
    partial: Flags  # Its image has other objects of its label that were not drawn.
    positives: Indices  # (labels,): the boxes that count
    first_positive: Indices  # (labels + 1,), into `positive_image`
    positive_image: Indices  # the image of each box that counts, sorted by label
    first_verified: Indices  # (images + 1,), or empty unless the data set is federated
    verified: Indices  # each image's labels for which a miss counts, sorted
    overlaps: Floats  # empty, unless detections are matched by their masks: see `MaskTable`


def index_truth(annotations: Annotations) -> Truth:
    """Sort and index a split's boxes for the kernels."""
    boxes = annotations.boxes
    images, labels = len(annotations.images), len(annotations.labels)
    row, label = with_relatives(boxes.label, annotations.ancestors)
    pair = boxes.image[row].astype(np.int64) * labels + label
    order = np.argsort(pair, kind="stable")
    row, label, pair = row[order], label[order].astype(np.int32), pair[order]
    image = boxes.image[row]
    ignored = (boxes.crowd | boxes.ignore)[row]

    nothing: Indices = np.zeros(0, np.int64)
    first_verified = verified = partial = nothing
    if annotations.verified is not None:
        listed, partial = verified_pairs(annotations)
        complete = np.setdiff1d(np.union1d(listed, pair), partial)  # A box verifies its label in its image.
        verified_image, verified = np.divmod(complete, labels)
        first_verified = run_starts(verified_image, images)

    counting = np.flatnonzero(~ignored)
    counting = counting[np.argsort(label[counting], kind="stable")]
    truth = Truth(
        first_box=run_starts(image, images),
        row=row,
        label=label,
        xywh=boxes.xywh.take(row, axis=0),
        crowd=boxes.crowd[row],
        ignored=ignored,
        partial=np.isin(pair, partial),
        positives=np.bincount(label[counting], minlength=labels),
        first_positive=run_starts(label[counting], labels),
        positive_image=image[counting].astype(np.int32),
        first_verified=first_verified,
        verified=verified,
        overlaps=np.zeros(0),
    )
    for column in truth:
        column.setflags(write=False)  # as in Ray's object store; numba would compile once for each
    return truth
