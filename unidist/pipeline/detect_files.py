"""`unidist detect`: a model's detections on many images, as a result file or as drawings."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import msgspec
from PIL import Image

from unidist.console import log, track
from unidist.data.formats.common import files_ending
from unidist.data.images.decoding import IMAGE_SUFFIXES, UndecodableError, load_image
from unidist.errors import InputError
from unidist.models.tasks import SCORED_FLOOR
from unidist.parallel import in_batches
from unidist.parsing.csv_files import csv_bytes
from unidist.pipeline.detect import Detection, Detector
from unidist.report.drawing import draw_detections, jpeg_bytes
from unidist.storage import Location


def detect_files(
    detector: Detector,
    source: Location,
    target: Location,
    form: Literal["coco", "openimages", "pictures"],
    threshold: float | None,
) -> int:
    """Write the detections on an image, or on all below a folder. Return the number of images."""
    folder = source if source.is_folder() else source.parent
    names = files_ending(source, IMAGE_SUFFIXES) if source is folder else [source.name] * source.is_file()
    if not names:
        raise InputError(f"{source}: found no images. Check the path.")
    if (
        form == "pictures"
        and f"{target.resolved()}/".startswith(f"{folder.resolved()}/")
        and (source is folder or target.resolved() == folder.resolved())
    ):
        raise InputError(f"{target}: the drawings would land among the images. Name a folder elsewhere.")
    if form != "pictures" and (target.is_folder() or target.suffix in IMAGE_SUFFIXES):
        raise InputError(f"{target}: this is a folder or an image. Name a file for the results.")

    if threshold is None:
        threshold = 0.5 if form == "pictures" else SCORED_FLOOR
    ids, count = _image_ids(names, as_numbers=form == "coco"), 0
    records: list[bytes] = []  # encoded at once: as objects, a large folder's would not fit in memory
    rows = dict.fromkeys(names, "")  # A submission needs a row for an image that cannot be decoded, too.
    for name, picture in _images(folder, names):
        found, count = detector(picture, threshold), count + 1
        if form == "pictures":
            drawn = draw_detections(picture, [(own.name, own.score, own.box, own.mask) for own in found])
            (target / (name if name.lower().endswith((".jpg", ".jpeg")) else f"{name}.jpg")).write(jpeg_bytes(drawn))
        elif form == "openimages":
            rows[name] = " ".join(_prediction(own, picture, detector.freebase) for own in found)
        elif found:
            image = {"image_id": ids[name], "file_name": name}
            records.append(msgspec.json.encode([image | _record(own) for own in found])[1:-1])
    if form == "coco":
        target.write(b"[" + b",".join(records) + b"]")
    elif form == "openimages":
        lines = ((ids[name], row) for name, row in rows.items())
        target.write(csv_bytes(["ImageId", "PredictionString"], lines, verbatim=True))
    return count


def _image_ids(names: Sequence[str], *, as_numbers: bool) -> Mapping[str, int | str]:
    """The bare stem, as in the public data sets, unless two images share one. Numbers, if all are numbers."""
    stems = {name: posixpath.splitext(posixpath.basename(name))[0] for name in names}
    if len(set(stems.values())) < len(names):
        return {name: name for name in names}
    numbers = {name: int(stem) for name, stem in stems.items() if stem.isdecimal()}
    return numbers if as_numbers and len(set(numbers.values())) == len(names) else stems


def _record(found: Detection) -> dict[str, object]:
    mask = {"segmentation": found.mask} if found.mask else {}
    return {"category_id": found.id, "bbox": found.box, "score": found.score, **mask}


def _images(folder: Location, names: Sequence[str]) -> Iterator[tuple[str, Image.Image]]:
    def load(name: str) -> Image.Image | None:
        try:
            return load_image(folder / name)
        except UndecodableError as error:
            log.warning("%s, and is skipped.", error)
            return None

    with ThreadPoolExecutor(4) as pool, track("Detecting", len(names)) as tracker:
        for batch in in_batches(names, 32):
            for name, picture in zip(batch, pool.map(load, batch), strict=True):
                if picture is not None:
                    yield name, picture
                tracker.advance()


def _prediction(found: Detection, picture: Image.Image, freebase: dict[int | str, str]) -> str:
    x, y, width, height = found.box
    corners = (x / picture.width, y / picture.height, (x + width) / picture.width, (y + height) / picture.height)
    label = freebase.get(found.id, str(found.id)).replace(" ", "_")
    return " ".join([label, *(f"{value:.6f}" for value in (found.score, *corners))])
