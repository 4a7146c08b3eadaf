"""`unidist detect`: a model's detections on many images, as a result file or as drawings."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import msgspec
from PIL import Image

from unidist.console import log, track
from unidist.data.formats.common import files_ending
from unidist.data.images.decoding import IMAGE_SUFFIXES, UndecodableError, load_image
from unidist.errors import SourceError
from unidist.models.tasks import SCORED_FLOOR
from unidist.parallel import read_ahead
from unidist.parsing.csv_files import csv_bytes
from unidist.pipeline.detect import Detection, Detector
from unidist.pipeline.publish import may_replace, publish_file
from unidist.report.drawing import draw_detections, jpeg_bytes
from unidist.state import checksum
from unidist.state.ownership import refusal_to_replace
from unidist.storage import Location

_DRAWN_SCORE = 0.5
# A drawing's JPEG comment holds the checksum of the file with zeros in the checksum's place.
_SIGNATURE = re.compile(rb"drawn by unidist ([0-9a-f]{64})")
_ZEROS = b"0" * 64
_RESULT_BEGINNING = re.compile(rb'\[\{"image_id":[^ ].*?,"file_name":"|\[\]$|ImageId,PredictionString\n')


def write_drawings(
    detector: Detector, source: Location, target: Location, threshold: float | None, *, overwrite: bool = False
) -> int:
    """Draw the detections on an image, or on all below a folder, into `target`. Return the number of images."""
    folder, names = _find_images(source)
    is_inside = f"{target.resolved()}/".startswith(f"{folder.resolved()}/")
    if target.resolved() == folder.resolved() or (is_inside and source == folder):
        raise SourceError(target, "the drawings would land among the images. Name a folder elsewhere.")
    files = {name: target / (name if name.lower().endswith((".jpg", ".jpeg")) else f"{name}.jpg") for name in names}
    unsigned = set() if overwrite else {name for name in names if not _is_free_or_signed(files[name])}

    count = 0
    # Unsigned files come first, so that a refusal comes before any work. One that we would draw the same is ours.
    for name, image in _load_images(folder, sorted(names, key=lambda name: name not in unsigned)):
        found = detector(image, _DRAWN_SCORE if threshold is None else threshold)
        drawn = draw_detections(image, [(each.name, each.score, each.box, each.mask) for each in found])
        if name in unsigned and files[name].read() != jpeg_bytes(drawn):
            raise refusal_to_replace(files[name])
        files[name].write(_signed_jpeg(drawn))
        count += 1
    return count


def write_results(
    detector: Detector,
    source: Location,
    target: Location,
    form: Literal["coco", "openimages"],
    threshold: float | None,
    *,
    overwrite: bool = False,
) -> int:
    """Write the detections on an image, or on all below a folder, as one file. Return the number of images."""
    folder, names = _find_images(source)
    if target.is_folder() or target.suffix in IMAGE_SUFFIXES:
        raise SourceError(target, "this is a folder or an image. Name a file for the results.")
    # A file that begins as ours do may turn out to be the very result, so it is refused only once that is known.
    if not overwrite and not may_replace(target) and not _RESULT_BEGINNING.match(target.read(1024)):
        raise refusal_to_replace(target)

    ids = _image_ids(names, as_numbers=form == "coco")
    texts: dict[str, str] = {}  # encoded at once: as objects, a large folder's results would not fit in memory
    for name, image in _load_images(folder, names):
        found = detector(image, SCORED_FLOOR if threshold is None else threshold)
        if form == "coco":
            texts[name] = ",".join(_coco_result(each, ids[name], name) for each in found)
        else:
            texts[name] = " ".join(_prediction_string(each, image, detector.freebase) for each in found)
    if form == "coco":
        data = f"[{','.join(filter(None, texts.values()))}]".encode()
    else:  # A submission needs a row for an image that cannot be decoded, too.
        rows = ((ids[name], texts.get(name, "")) for name in names)
        data = csv_bytes(["ImageId", "PredictionString"], rows, verbatim=True)
    publish_file(target, data, overwrite=overwrite)
    return len(texts)


def _find_images(source: Location) -> tuple[Location, list[str]]:
    """Return a folder, and the names of the images below it that `source` stands for."""
    if source.is_file():
        return source.parent, [source.name]
    names = files_ending(source, IMAGE_SUFFIXES)
    if not names:
        raise SourceError(source, "found no images. Check the path.")
    return source, names


def _signed_jpeg(drawing: Image.Image) -> bytes:
    drawing.info["comment"] = b"drawn by unidist " + _ZEROS
    data = jpeg_bytes(drawing)
    return data.replace(_ZEROS, checksum(data).encode(), 1)


def _is_free_or_signed(file: Location) -> bool:
    data = file.read_if_present()
    if data is None:
        return True
    signature = _SIGNATURE.search(data)
    return signature is not None and checksum(data.replace(signature[1], _ZEROS, 1)).encode() == signature[1]


def _load_images(folder: Location, names: Sequence[str]) -> Iterator[tuple[str, Image.Image]]:
    def load(name: str) -> Image.Image | None:
        try:
            return load_image(folder / name)
        except UndecodableError as error:
            log.warning("%s, and is skipped.", error)
            return None

    with track("Detecting", len(names)) as tracker:
        for name, image in zip(names, read_ahead(load, names), strict=True):
            if image is not None:
                yield name, image
            tracker.advance()


def _image_ids(names: Sequence[str], *, as_numbers: bool) -> Mapping[str, int | str]:
    """Return each file's stem, as in the public data sets, unless two share one. Numbers, if all are numbers."""
    stems = {name: posixpath.splitext(posixpath.basename(name))[0] for name in names}
    if len(set(stems.values())) < len(names):
        return {name: name for name in names}
    numbers = {name: int(stem) for name, stem in stems.items() if stem.isdecimal()}
    return numbers if as_numbers and len(set(numbers.values())) == len(names) else stems


def _coco_result(found: Detection, image_id: int | str, file_name: str) -> str:
    result = {
        "image_id": image_id,
        "file_name": file_name,
        "category_id": found.id,
        "bbox": found.box,
        "score": found.score,
    }
    return msgspec.json.encode(result | ({"segmentation": found.mask} if found.mask else {})).decode()


def _prediction_string(found: Detection, image: Image.Image, freebase: dict[int | str, str]) -> str:
    x, y, width, height = found.box
    corners = (x / image.width, y / image.height, (x + width) / image.width, (y + height) / image.height)
    label = freebase.get(found.id, str(found.id)).replace(" ", "_")
    return " ".join([label, *(f"{value:.6f}" for value in (found.score, *corners))])
