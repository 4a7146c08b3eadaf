"""What detections and ground truth are compared by: their boxes, or their masks."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from unidist.data.results.files import MaskResults
from unidist.data.table import Annotations, Detections, Floats, Indices
from unidist.errors import SourceError
from unidist.scoring.protocol_kernels import box_overlaps
from unidist.scoring.truth import Truth


@dataclass(frozen=True)
class Shapes:
    """Areas in pixels and overlaps, of either boxes or masks."""

    truth_area: Floats  # by row of the annotations
    area: Callable[[Indices], Floats]  # of some detections
    overlaps: Callable[[Truth, Indices, Indices, int], Floats]  # (truth, detections, spans, total)


def box_shapes(annotations: Annotations, detections: Detections) -> Shapes:
    boxes, xywh = annotations.boxes, detections.xywh
    return Shapes(
        np.where(np.isnan(boxes.area), boxes.xywh[:, 2] * boxes.xywh[:, 3], boxes.area),
        lambda rows: xywh[rows, 2] * xywh[rows, 3],
        lambda truth, rows, spans, total: box_overlaps(truth, xywh.take(rows, axis=0), spans, total),
    )


def mask_shapes(annotations: Annotations, detections: Detections, results: MaskResults) -> Shapes:
    from unidist.data.masks import encode_truth
    from unidist.scoring.mask_kernels import Masks, mask_overlaps, measure_masks

    boxes = annotations.boxes
    found = Masks.of(results.encoded)
    with ThreadPoolExecutor(1) as pool:  # Drawing polygons holds the GIL, and the kernel does not.
        measured = pool.submit(measure_masks, found)
        true = Masks.of(encode_truth(annotations))
    true_area, true_pixels = measure_masks(true)
    area, pixels = measured.result()
    image_pixels = annotations.images.size.prod(axis=1, dtype=np.int64)
    if (row := _first_misfit(true_pixels, image_pixels[boxes.image])) is not None:
        raise SourceError(
            annotations.source, "the mask's run lengths do not add up to the image's size.", annotations.record(row)
        )
    if (row := _first_misfit(pixels, image_pixels[detections.image])) is not None:
        cause = "the mask's run lengths do not add up to its size."
        raise SourceError(results.source, cause, f"result {results.record[row]}")
    # As in pycocotools, a result's box decides its size class if it has one.
    area = np.where(np.isnan(detections.xywh[:, 2]), area, detections.xywh[:, 2] * detections.xywh[:, 3])
    return Shapes(
        np.where(np.isnan(boxes.area), true_area, boxes.area),
        lambda rows: area[rows],
        lambda truth, rows, spans, total: mask_overlaps(true, truth.row, truth.crowd, found, rows, spans, total),
    )


def _first_misfit(pixels: Indices, image_pixels: Indices) -> int | None:
    """Return the first mask that is not valid, or does not have its image's size where that is known."""
    misfits = np.flatnonzero((pixels < 0) | ((image_pixels > 0) & (pixels != image_pixels)))
    return int(misfits[0]) if len(misfits) else None
