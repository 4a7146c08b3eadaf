"""What `unidist detect` does with some of its files, in this process or on an actor."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Literal

import msgspec
import numpy as np
from PIL import Image

from unidist.console import log
from unidist.data.images.decoding import UndecodableError, load_image
from unidist.data.images.videos import VIDEO_SUFFIXES, Frame, read_frames, video_bytes
from unidist.data.table import Arrays
from unidist.parallel import read_ahead, with_inputs
from unidist.pipeline.detect import Detection, Detector
from unidist.pipeline.publish import publish_file
from unidist.report.drawing import draw_detections, jpeg_bytes
from unidist.state import checksum
from unidist.storage import Location

Form = Literal["coco", "openimages", "pictures"]
Input = tuple[str, int | str]  # a file's name, and its image id

# A drawing's JPEG comment holds the checksum of the file with zeros in the checksum's place.
_SIGNATURE = re.compile(rb"drawn by unidist ([0-9a-f]{64})")
_ZEROS = b"0" * 64


@dataclass(frozen=True)
class DetectJob:
    run: Location
    dataset: str | None
    device: str | None
    folder: Location
    target: Location
    form: Form
    threshold: float | None  # None for each class's own
    every: int  # frames
    for_scoring: bool  # see `Detector.stream`

    def detections(self, detector: Detector, images: Iterable[Image.Image]) -> Iterator[list[Detection]]:
        return detector.stream(images, self.threshold, for_scoring=self.for_scoring)

    def drawing_of(self, name: str) -> Location:
        endings = (".mp4",) if is_video(name) else (".jpg", ".jpeg")
        return self.target / (name if name.lower().endswith(endings) else name + endings[0])


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def detect_on_actor(job: DetectJob, shard: Sequence[Input]) -> Arrays:
    return detect_shard(_loaded(job.run, job.dataset, job.device), job, shard)


def detect_shard(detector: Detector, job: DetectJob, shard: Sequence[Input]) -> Arrays:
    """Detect in one video or in some images. Return, for `texts_of`, the part of the result file for each."""
    texts: dict[str, str] = {}  # encoded at once: as objects, a large folder's results would not fit in memory
    if is_video(shard[0][0]):
        ((name, _),) = shard
        frames = _frames(job.folder / name, job.every)
        if first := next(frames, None):
            texts[name] = _detect_in_video(detector, job, name, chain([first], frames))
    else:
        results = with_inputs(
            lambda loaded: job.detections(detector, (image for _, image in loaded)), _images(job.folder, shard)
        )
        for ((name, image_id), image), found in results:
            if job.form == "pictures":
                job.drawing_of(name).write(_signed_jpeg(_drawn(image, found)))
                texts[name] = ""
            elif job.form == "coco":
                texts[name] = ",".join(_coco_result(each, image_id=image_id, file_name=name) for each in found)
            else:
                texts[name] = " ".join(_prediction_string(each, image, detector.freebase) for each in found)
    return {"texts": np.frombuffer(msgspec.json.encode(texts), np.uint8)}


def texts_of(shard: Arrays) -> dict[str, str]:
    """Return the text of each file that could be read, by name."""
    return msgspec.json.decode(shard["texts"].tobytes())


def _drawn(image: Image.Image, found: Iterable[Detection]) -> Image.Image:
    return draw_detections(image, [(each.name, each.score, each.box, each.mask) for each in found])


def is_signed(data: bytes) -> bool:
    signature = _SIGNATURE.search(data)
    return signature is not None and checksum(data.replace(signature[1], _ZEROS, 1)).encode() == signature[1]


def _signed_jpeg(drawing: Image.Image) -> bytes:
    drawing.info["comment"] = b"drawn by unidist " + _ZEROS
    data = jpeg_bytes(drawing)
    return data.replace(_ZEROS, checksum(data).encode(), 1)


def _detect_in_video(detector: Detector, job: DetectJob, name: str, frames: Iterable[Frame]) -> str:
    results = with_inputs(lambda read: job.detections(detector, (frame.image for frame in read)), frames)
    if job.form == "pictures":
        video = video_bytes(frame._replace(image=_drawn(frame.image, found)) for frame, found in results)
        publish_file(job.drawing_of(name), video, overwrite=True)  # The driver has checked whose file it is.
        return ""
    return ",".join(
        _coco_result(each, image_id=f"{name}#{number}", file_name=name, frame=number, seconds=round(seconds, 3))
        for (number, seconds, _), found in results
        for each in found
    )


def _frames(file: Location, every: int) -> Iterator[Frame]:
    try:
        yield from read_frames(file, every)
    except UndecodableError as error:
        log.warning("%s, so the rest of it is skipped.", error)


def _images(folder: Location, shard: Sequence[Input]) -> Iterator[tuple[Input, Image.Image]]:
    def load(entry: Input) -> tuple[Input, Image.Image] | None:
        try:
            return entry, load_image(folder / entry[0])
        except UndecodableError as error:
            log.warning("%s, and is skipped.", error)
            return None

    return filter(None, read_ahead(load, shard))


def _coco_result(found: Detection, **place: object) -> str:
    result = place | {"category_id": found.id, "category_name": found.name, "bbox": found.box, "score": found.score}
    return msgspec.json.encode(result | ({"segmentation": found.mask} if found.mask else {})).decode()


def _prediction_string(found: Detection, image: Image.Image, freebase: dict[int | str, str]) -> str:
    x, y, width, height = found.box
    corners = (x / image.width, y / image.height, (x + width) / image.width, (y + height) / image.height)
    label = freebase.get(found.id, str(found.id)).replace(" ", "_")
    return " ".join([label, *(f"{value:.6f}" for value in (found.score, *corners))])


@lru_cache(maxsize=1)
def _loaded(run: Location, dataset: str | None, device: str | None) -> Detector:
    return Detector(str(run), dataset, device)
