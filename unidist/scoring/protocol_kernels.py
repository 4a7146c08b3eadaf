"""One class's AP by the benchmarks' rules, from overlaps of boxes or of masks.

Detections come from the best score to the worst. Each has `spans[detection]`: the first and the end of its image's
boxes of the class, and where its overlaps with those start in `overlaps`.
"""

import numpy as np

from unidist.data.table import Flags, Floats, Indices
from unidist.scoring.kernels import (
    HIT,
    MISS,
    boxes_of,
    claim,
    helper,
    interpolated_ap,
    is_verified,
    kernel,
    overlap,
)
from unidist.scoring.truth import Truth


@kernel
def earlier_in_image(image: Indices, images: int) -> Indices:
    """Return, for each detection, the number of earlier ones in the same image."""
    seen = np.zeros(images, np.int32)
    earlier = np.empty(len(image), np.int32)
    for detection in range(len(image)):
        earlier[detection] = seen[image[detection]]
        seen[image[detection]] += 1
    return earlier


@kernel
def find_spans(truth: Truth, label: int, image: Indices) -> tuple[Indices, Flags, int]:
    """Return `spans`, whether a miss counts for each detection, and the number of overlaps."""
    spans = np.empty((len(image), 3), np.int64)
    verified = np.empty(len(image), np.bool_)
    total = 0
    for detection in range(len(image)):
        first, end = boxes_of(truth, image[detection], label)
        spans[detection, 0], spans[detection, 1], spans[detection, 2] = first, end, total
        verified[detection] = is_verified(truth, image[detection], label)
        total += end - first
    return spans, verified, total


@kernel
def box_overlaps(truth: Truth, xywh: Floats, spans: Indices, total: int) -> Floats:
    """Return the `total` overlaps of boxes that `spans` asks for."""
    overlaps = np.empty(total)
    for detection in range(len(spans)):
        first, end, start = spans[detection, 0], spans[detection, 1], spans[detection, 2]
        for box in range(first, end):
            overlaps[start + box - first] = overlap(xywh, detection, truth.xywh, box, truth.crowd[box])
    return overlaps


@kernel
def coco_curves(
    crowd: Flags,
    ignored: Flags,
    positives: int,
    spans: Indices,
    overlaps: Floats,
    miss_counts: Flags,
    depth: Indices,
    ious: Floats,
    depths: Indices,
) -> Floats:
    """Return (IoUs, 1 + depths): the AP, and then the recall within each image's best `depths[k]` detections.

    `depth` is each detection's rank in its image, and `miss_counts` says whether a miss is held against it.
    """
    figures = np.full((len(ious), 1 + len(depths)), np.nan)
    if positives == 0:
        return figures
    # Most detections are near no box, and are misses at every IoU; only the others are looked at.
    greatest = np.array([_best(spans, overlaps, index, crowd, False, True)[1] for index in range(len(spans))])
    near = np.flatnonzero(greatest >= ious[0])
    if_all_missed = np.cumsum(miss_counts)  # the detections counted so far; matches make a `correction` to it
    taken = np.zeros(len(crowd), np.bool_)
    counted = np.empty(len(near), np.int64)
    for step in range(len(ious)):
        figures[step, 1:] = 0
        hits = correction = 0
        for detection in near:
            first, end, start = spans[detection, 0], spans[detection, 1], spans[detection, 2]
            outcome = claim(crowd, ignored, taken, first, end, overlaps, start, ious[step])
            if outcome != MISS:
                correction += (outcome == HIT) - np.int64(miss_counts[detection])
            if outcome == HIT:
                counted[hits] = if_all_missed[detection] + correction
                hits += 1
                for column in range(len(depths)):
                    figures[step, 1 + column] += depth[detection] < depths[column]
        figures[step, 0] = interpolated_ap(np.arange(1, hits + 1), counted[:hits], positives)
        figures[step, 1:] /= positives
        for detection in near:
            taken[spans[detection, 0] : spans[detection, 1]] = False
    return figures


@kernel
def open_images_ap(truth: Truth, positives: int, spans: Indices, overlaps: Floats, miss_counts: Flags) -> float:
    """Return the challenge's AP: the area under the whole envelope, at IoU 0.5.

    A detection tries only the box that it overlaps most. Failing that, it may lie in a group-of box,
    which counts as one object: its first detection is a hit, and the others are ignored.
    """
    if positives == 0:
        return np.nan
    taken = np.zeros(len(truth.crowd), np.bool_)
    precisions = np.empty(positives)
    hits = counted = 0
    for detection in range(len(spans)):
        box, shared = _best(spans, overlaps, detection, truth.crowd, False, False)
        if shared >= 0.5 and truth.ignored[box]:
            continue
        if shared < 0.5 or taken[box]:
            box, shared = _best(spans, overlaps, detection, truth.crowd, True, False)
        if shared < 0.5:
            counted += miss_counts[detection]
        elif not taken[box]:
            taken[box] = True
            counted += 1
            precisions[hits] = (hits + 1) / counted
            hits += 1
    area = envelope = 0.0
    for precision in precisions[:hits][::-1]:
        envelope = max(envelope, precision)
        area += envelope
    return area / positives


@helper
def _best(
    spans: Indices, overlaps: Floats, detection: int, crowd: Flags, of_crowds: bool, of_all: bool
) -> tuple[int, float]:
    """Return the first of the boxes that a detection overlaps most, and that overlap.

    It looks at all boxes if `of_all`; otherwise at the crowds if `of_crowds`, or else at the rest.
    """
    first = spans[detection, 0]
    best, greatest = 0, 0.0
    for box in range(first, spans[detection, 1]):
        shared = overlaps[spans[detection, 2] + box - first]
        if shared > greatest and (of_all or crowd[box] == of_crowds):
            best, greatest = box, shared
    return best, greatest
