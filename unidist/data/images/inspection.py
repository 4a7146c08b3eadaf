"""Opening every image of a split once, before anything depends on it."""

import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from unidist.data.groups.sketches import Grey, sketches_of
from unidist.data.images.decoding import DECODING_FAULTS, in_eight_bits, orientation_of, upright_pixels
from unidist.data.table import Arrays
from unidist.state import checksum
from unidist.storage import Location
from unidist.storage.location import Stamp

ImageFile = tuple[str, Stamp]  # with its name relative to the folder
# Takes a split's title, its folder and its files, and returns what `inspect_images` would.
Inspect = Callable[[str, Location, Sequence[ImageFile]], Arrays]

WHOLE, UNDECODABLE, TOO_LARGE = range(3)
IMAGES_PER_SHARD = 256
_DECODED_SIDE = 128  # pixels, at least
_LEAST_CONTRAST = 8  # grey levels. Blank images are all alike, and give nothing away.
_BLANK = np.zeros((1, 1), np.uint8)


def inspect_images(folder: Location, files: Sequence[ImageFile]) -> Arrays:
    """Return each file's `checksum`, `content`, `state`, upright `size`, EXIF `orientation` and upright `sketch`.

    What is unknown is zero.
    """
    with ThreadPoolExecutor(4) as pool:  # for the sake of S3
        results = pool.map(lambda file: (checksum(data := (folder / file[0]).read()), *_inspect(data)), files)
        checksums, states, sizes, orientations, greys = zip(*results, strict=True)
    sketches = sketches_of(greys)
    is_blank = np.ptp(sketches["thumbnail"], axis=(1, 2)) < _LEAST_CONTRAST
    sketches["content"] = np.where(is_blank, 0, [int(digits[:15], 16) for digits in checksums])
    return {
        "checksum": np.array(checksums, "S"),
        "content": sketches["content"].copy(),
        "state": np.array(states, np.int8),
        "size": np.array(sizes, np.int32),
        "orientation": np.array(orientations, np.int8),
        "sketch": sketches,
    }


def _inspect(data: bytes) -> tuple[int, tuple[int, int], int, Grey]:
    size = (0, 0)
    orientation = 1
    try:
        with Image.open(io.BytesIO(data)) as image:
            size = image.size
            # A JPEG decodes several times as quickly at a fraction of its size, and still shows if it is cut short.
            image.draft("L", (_DECODED_SIDE, _DECODED_SIDE))
            image.load()  # Pillow turns a TIFF here, and PNG's EXIF may follow the pixels.
            orientation = orientation_of(image)
            if orientation > 4:  # a quarter turn
                size = size[::-1]
            grey = in_eight_bits(image).convert("L")
            grey = grey.reduce(max(min(grey.size) // _DECODED_SIDE, 1))
            return WHOLE, size, orientation, upright_pixels(grey, orientation)
    except Image.DecompressionBombError:
        return TOO_LARGE, size, orientation, _BLANK
    except DECODING_FAULTS:
        return UNDECODABLE, size, orientation, _BLANK
