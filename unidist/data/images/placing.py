"""Putting a split's images into an export, under names and in a form that other trainers read as we do."""

import io
import posixpath
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image

from unidist.console import track
from unidist.data.images.decoding import OTHER_NAMES_OF_JPEG
from unidist.data.table import Annotations
from unidist.parallel import read_ahead


def folder_name(name: str) -> str:
    """YOLO trainers find labels by replacing the last `images` in a path, so no later folder may be called that."""
    return "images_" if name == "images" else name


def with_export_names(split: Annotations, dataset: str) -> Annotations:
    """Return the split with each image's name in an export: below its data set's, and unique without its extension."""
    parts = [posixpath.splitext(name) for name in split.images.file.to_pylist()]
    uses, names = Counter(stem for stem, _ in parts), []
    for row, (stem, suffix) in enumerate(parts):
        *folders, stem = (stem if uses[stem] == 1 else f"{stem}-{row}").split("/")
        suffix = ".jpg" if suffix.lower() in OTHER_NAMES_OF_JPEG else suffix
        names.append("/".join([*map(folder_name, (dataset, *folders)), stem + suffix]))
    return replace(split, images=replace(split.images, file=pa.array(names, pa.string())))


def place_images(split: Annotations, exported: Annotations, *, copies: bool) -> None:
    """Link or copy each image of `split` to where `exported` has it."""

    def place(row: int) -> None:
        source, target = split.image_file(row)[0], exported.image_file(row)[0]
        if split.images.is_unturned[row]:
            target.write(_without_turn(source.read()))
        elif copies:
            target.write(source.read())
        else:
            target.mirror(source)

    with track(f"Exporting the images of {split.title}", len(split.images)) as tracker:
        for _ in read_ahead(place, np.arange(len(split.images)).tolist()):
            tracker.advance()


def _without_turn(data: bytes) -> bytes:
    """Trainers turn an image as its EXIF says, which would take it away from boxes that were drawn on it unturned."""
    image, buffer = Image.open(io.BytesIO(data)), io.BytesIO()
    exif = image.getexif()
    exif[ExifTags.Base.Orientation] = 1
    image.save(buffer, image.format, exif=exif, quality="keep" if image.format == "JPEG" else 95)
    return buffer.getvalue()
