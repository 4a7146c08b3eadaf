"""Finding and decoding images."""

import io
import posixpath
import struct
import unicodedata
import warnings
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import unquote

import numpy as np
from PIL import Image, ImageOps

from unidist.errors import InputError
from unidist.storage import Location

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
DECODING_FAULTS = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # At twice that size, Pillow refuses an image.


class UndecodableError(InputError):
    """The bytes were read, and are not an image. Only this fault allows skipping an image."""


class ImageFinder:
    """Matches the names in annotations to the files of a folder."""

    def __init__(self, files: Iterable[str]) -> None:
        self._files = set(files)

    def find(self, name: str) -> str | None:
        """Forgives backslashes, letter case, accents' encoding, escapes, other folders and a missing extension.

        Only if one file fits.
        """
        if name in self._files:
            return name
        for parts in (folded(name).split("/"), folded(unquote(name)).split("/")):
            for dropped in range(len(parts)):
                if matches := self._by_folded_name.get("/".join(parts[dropped:])):
                    return matches[0] if len(matches) == 1 else None
        matches = self._by_ending.get(folded(name), [])
        return matches[0] if len(matches) == 1 else None

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for file in self._files:
            index.setdefault(folded(file), []).append(file)
        return index

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """By each tail of the path, with and without the extension."""
        index: dict[str, list[str]] = {}
        for key, files in self._by_folded_name.items():
            parts = key.split("/")
            for dropped in range(len(parts)) if key.endswith(IMAGE_SUFFIXES) else ():
                tail = "/".join(parts[dropped:])
                for ending in (tail, posixpath.splitext(tail)[0]):
                    index.setdefault(ending, []).extend(files)
        return index


def folded(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/"))


def image_suffix(data: bytes) -> str:
    """The one of `PICTURE_SUFFIXES` that suits a file's content. Raises `UndecodableError` if none does."""
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "BMP", "WEBP", "TIFF"]) as picture:
            return ".jpg" if picture.format in ("JPEG", "MPO") else f".{picture.format}".lower()
    except DECODING_FAULTS as error:
        raise UndecodableError("this is not an image") from error


def load_image(file: Location, size: tuple[int, int] | None = None) -> Image.Image:
    return decode_image(file.read(), file, size)


def decode_image(data: bytes, source: object, size: tuple[int, int] | None = None) -> Image.Image:
    try:
        return upright_rgb(Image.open(io.BytesIO(data)), size)
    except DECODING_FAULTS as error:
        raise UndecodableError(f"{source}: the image cannot be decoded ({error})") from error


def upright_rgb(picture: Image.Image, size: tuple[int, int] | None = None) -> Image.Image:
    """It is not turned if the annotated (width, height) is that of the unturned image."""
    upright = ImageOps.exif_transpose(picture)
    return in_eight_bits(picture if upright.size != size and picture.size == size else upright).convert("RGB")


def in_eight_bits(picture: Image.Image) -> Image.Image:
    """`convert` would clip, not scale. Integers may use 8, 12 or 16 bits, and floats may run from 0 to 1."""
    if picture.mode == "P":  # Pillow warns of a palette's transparency on the way to RGB.
        return picture.convert("RGBA")
    if not picture.mode.startswith(("I", "F")):
        return picture
    values = np.nan_to_num(np.asarray(picture))
    if picture.mode == "F":
        values = values * (255 if values.max() <= 1 else 1)
    else:
        values = values >> next((shift for shift in (0, 4) if values.max() >> shift < 256), 8)
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))
