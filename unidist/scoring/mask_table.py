"""Merge costs on masks: each detection's overlaps are worked out once, and the kernels look them up."""

import numpy as np
import pyarrow as pa

from unidist.data.masks import encode_truth
from unidist.data.table import Annotations, Floats, Indices
from unidist.scoring.mask_kernels import Masks, mask_overlaps
from unidist.scoring.truth import Truth


class MaskTable:
    """The overlaps of detected masks with all ground-truth masks of their images."""

    def __init__(self, annotations: Annotations, truth: Truth) -> None:
        self._truth = truth
        self._true_masks = Masks.of(encode_truth(annotations))
        self._parts = [np.zeros(1)]  # An empty table would mean matching by boxes.

    def placed(self, image: Indices, xywh: Floats, masks: pa.Array) -> Floats:
        """Enter detections, and return `xywh` with their places in the table as a fifth column."""
        truth = self._truth
        first, end = truth.first_box[image], truth.first_box[image + 1]
        counts = end - first
        start = np.cumsum(counts) - counts
        spans = np.column_stack([first, end, start])
        total = int(counts.sum())
        used = sum(map(len, self._parts))
        rows = np.arange(len(image))
        self._parts.append(mask_overlaps(self._true_masks, truth.row, truth.crowd, Masks.of(masks), rows, spans, total))
        return np.column_stack([xywh, used + start - first])

    def truth(self) -> Truth:
        """Return the ground truth against which the detections entered so far are matched by their masks."""
        overlaps = np.concatenate(self._parts)
        overlaps.setflags(write=False)
        return self._truth._replace(overlaps=overlaps)
