"""The `imagefolder` layout of Hugging Face's `datasets`, which is only written."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from unidist.data.table import run_starts
from unidist.data.targets import Targets
from unidist.storage import Location

METADATA = "metadata.jsonl"


def write_image_folder(parts: Mapping[str, Targets], folder: Location) -> None:
    """Describe the images in `folder`. The usual training scripts would learn a crowd as an object, so none is kept."""
    (folder / METADATA).write(msgspec.json.Encoder().encode_lines(_records(parts)))


def _records(parts: Mapping[str, Targets]) -> Iterator[dict[str, object]]:
    image_id, first_id = 0, 1
    for dataset, targets in parts.items():
        images, boxes = targets.annotations.images, targets.annotations.boxes
        order = np.argsort(boxes.image, kind="stable")
        order = order[~boxes.crowd[order]]
        first = run_starts(boxes.image[order], len(images))
        for image, (name, (width, height)) in enumerate(
            zip(images.file.to_pylist(), images.size.tolist(), strict=True)
        ):
            rows = order[first[image] : first[image + 1]]
            objects = {
                "id": (first_id + rows).tolist(),
                "bbox": boxes.xywh[rows].tolist(),
                "category": targets.classes[boxes.label[rows]].tolist(),
                "area": boxes.xywh[rows, 2:].prod(axis=1).tolist(),
                "score": np.nan_to_num(targets.score[rows].astype(float), nan=1).round(4).tolist(),
                "model_labelled": (~np.isnan(targets.score[rows])).tolist(),
            }
            image_id += 1
            about = {"file_name": name, "image_id": image_id, "source": dataset, "width": width, "height": height}
            yield about | {"objects": objects}
        first_id += len(boxes)
