"""A split's scores, by COCO's, LVIS's or Open Images' rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unidist.console import log
from unidist.data.labels import Label, printed_names
from unidist.data.results.files import MaskResults
from unidist.data.table import Annotations, Detections, Flags, Floats, Indices, Protocol, run_starts
from unidist.errors import InputError
from unidist.parallel import map_in_threads
from unidist.scoring.kernels import rank
from unidist.scoring.overlaps import Shapes, box_shapes, mask_shapes
from unidist.scoring.protocol_kernels import coco_curves, earlier_in_image, find_spans, open_images_ap
from unidist.scoring.truth import Truth, index_truth

Scores = dict[str, Any]  # figures, None where undefined; and `classes`, with each one's AP, AP50 and boxes

IOUS = np.linspace(0.5, 0.95, 10)
COCO_CAP, LVIS_CAP = 100, 300  # detections of a class in an image, and of all classes

_SIZES = {"": (0, 1e10), "s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, 1e10)}


def score(annotations: Annotations, detections: Detections, masks: MaskResults | None = None) -> Scores:
    """With `masks`, those are compared, and not the boxes."""
    return summarise(annotations, *score_classes(annotations, detections, masks))


def score_classes(
    annotations: Annotations, detections: Detections, masks: MaskResults | None = None
) -> tuple[Floats, Indices]:
    """Return figures as (labels, sizes, IoUs, AP and then recalls), and each label's boxes that count."""
    protocol, count = annotations.protocol, len(annotations.labels)
    if protocol != "openimages" and not annotations.in_pixels:
        raise InputError(
            f"{annotations.source}: these boxes are fractions of images that were not found. Set `images`."
        )
    shapes = box_shapes(annotations, detections) if masks is None else mask_shapes(annotations, detections, masks)
    truth = index_truth(replace(annotations, verified=None) if protocol == "coco" else annotations)
    rows = np.arange(len(detections))
    if protocol == "lvis":
        rows = np.argsort(-detections.score, kind="stable")
        rows = np.sort(rows[earlier_in_image(detections.image[rows], len(annotations.images)) < LVIS_CAP])
        rows = rows[shapes.area(rows) > 0]
    # NumPy sorts 16-bit keys by radix, in linear time.
    rows = rows[np.argsort(detections.label[rows].astype(np.min_scalar_type(count)), kind="stable")]
    first = run_starts(detections.label[rows], count)

    area = shapes.truth_area[truth.row]
    ignored = np.array([truth.ignored | (area < low) | (area > high) for low, high in _SIZES.values()])
    if protocol == "openimages":
        ignored = (truth.ignored & ~truth.crowd)[None]
    positives = np.array([np.bincount(truth.label[~own], minlength=count) for own in ignored])
    scorer = _Scorer(protocol, truth, ignored, positives, detections, shapes)
    work = [(label, rows[first[label] : first[label + 1]]) for label in range(count)]
    return np.array(list(map_in_threads(_Scorer.score_class, scorer, work))), positives[0]


@dataclass(frozen=True)
class _Scorer:
    protocol: Protocol
    truth: Truth
    ignored: Flags  # (sizes, boxes)
    positives: Indices  # (sizes, labels)
    detections: Detections
    shapes: Shapes

    def score_class(self, work: tuple[int, Indices]) -> Floats:
        (label, rows), truth, image = work, self.truth, self.detections.image
        rows = rows[rank(image[rows], self.detections.score[rows])]
        depth = earlier_in_image(image[rows], len(truth.first_box) - 1)
        if self.protocol == "coco":
            rows, depth = rows[depth < COCO_CAP], depth[depth < COCO_CAP]
        spans, verified, total = find_spans(truth, label, image[rows])
        overlaps, positives = self.shapes.overlaps(truth, rows, spans, total), self.positives[:, label]
        if self.protocol == "openimages":
            return np.full((1, 1, 1), open_images_ap(truth, positives[0], spans, overlaps, verified))
        area, depths = self.shapes.area(rows), np.array([1, 10, COCO_CAP] if self.protocol == "coco" else [LVIS_CAP])
        return np.array(
            [
                coco_curves(
                    truth.crowd,
                    ignored,
                    count,
                    spans,
                    overlaps,
                    verified & (area >= low) & (area <= high),
                    depth,
                    IOUS,
                    depths,
                )
                for ignored, count, (low, high) in zip(self.ignored, positives, _SIZES.values(), strict=True)
            ]
        )


def summarise(annotations: Annotations, figures: Floats, positives: Indices) -> Scores:
    labels, protocol = annotations.labels, annotations.protocol
    figures = figures.reshape(len(labels), *figures.shape[1:] or (len(_SIZES), len(IOUS), 4))  # There may be no label.
    precision = figures[..., 0]
    parts = {"AP": precision[:, 0], "AP50": precision[:, 0, :1], "AP75": precision[:, 0, 5:6]}
    if protocol != "openimages":
        sizes = list(enumerate(_SIZES))[1:]
        parts |= {f"AP{name}": precision[:, size] for size, name in sizes}
        if protocol == "lvis":
            parts |= {f"AP{name}": precision[_of_frequency(labels, name), 0] for name in "rcf"}
        depths = (1, 10, COCO_CAP) if protocol == "coco" else (LVIS_CAP,)
        parts |= {f"AR{depth}": figures[:, 0, :, column] for column, depth in enumerate(depths, start=1)}
        parts |= {f"AR{name}": figures[:, size, :, -1] for size, name in sizes}
    classes = {
        name: {"AP": _mean(own), "AP50": _mean(own[:1]), "boxes": int(boxes)}
        for name, own, boxes in zip(printed_names(labels), precision[:, 0], positives, strict=True)
    }
    return {name: _mean(part) for name, part in parts.items()} | {"classes": classes}


def warn_of_crowding(annotations: Annotations, most_per_image: int | None = None) -> None:
    """Where an image has more objects than it may have detections, even a perfect detector loses AP."""
    boxes = annotations.boxes
    counts = ~boxes.crowd & ~boxes.ignore
    image, labels = boxes.image[counts].astype(np.int64), max(len(annotations.labels), 1)
    caps = [(image, 1, most_per_image, "objects")] if most_per_image else []
    if annotations.protocol == "coco":
        caps.append((image * labels + boxes.label[counts], labels, COCO_CAP, "objects of one class"))
    elif annotations.protocol == "lvis" and not most_per_image:
        caps.append((image, 1, LVIS_CAP, "objects"))
    for keys, keys_per_image, cap, what in caps:
        found, objects = np.unique(keys, return_counts=True)
        if len(crowded := np.unique(found[objects > cap] // keys_per_image)):
            log.warning(
                "%s: %d images, such as %s, have more %s than the %d detections that count, so AP cannot reach 1.",
                *(annotations.source, len(crowded), annotations.images.id[crowded[0]], what, cap),
            )


def _of_frequency(labels: Sequence[Label], frequency: str) -> list[int]:
    return [position for position, label in enumerate(labels) if label.frequency == frequency]


def _mean(values: Floats) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None
