"""Opening every image of a split once, before anything depends on it."""

import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import ExifTags, Image, ImageOps

from unidist.console import track
from unidist.data.images.decoding import DECODING_FAULTS, in_eight_bits
from unidist.data.images.likeness import SIDE, Thumbnails, thumbnail
from unidist.data.table import Arrays, joined_arrays
from unidist.parallel import in_batches, map_in_threads
from unidist.state import checksum
from unidist.storage import Location
from unidist.storage.location import Stamp

ImageFile = tuple[str, Stamp]  # with its name relative to the folder
# Takes a split's title, its folder and its files, and returns what `inspect_images` would.
Inspect = Callable[[str, Location, Sequence[ImageFile]], Arrays]

WHOLE, UNDECODABLE, TOO_LARGE = range(3)
IMAGES_PER_SHARD = 256


def inspect_here(title: str, folder: Location, files: Sequence[ImageFile]) -> Arrays:
    """Inspect the files in this process, without storing the result."""
    shards = []
    with track(f"Inspecting {title}", len(files)) as tracker:
        for shard in map_in_threads(inspect_images, folder, in_batches(files, IMAGES_PER_SHARD)):
            shards.append(shard)
            tracker.advance(len(shard["state"]))
    return joined_arrays(shards)


def inspect_images(folder: Location, files: Sequence[ImageFile]) -> Arrays:
    """Return each file's `checksum`, `state`, upright `size`, EXIF `orientation` and upright `thumbnail`.

    What is unknown is zero.
    """
    with ThreadPoolExecutor(4) as pool:  # for the sake of S3
        results = pool.map(lambda file: (checksum(data := (folder / file[0]).read()), *_inspect(data)), files)
        checksums, states, sizes, orientations, thumbnails = zip(*results, strict=True)
    return {
        "checksum": np.array(checksums, "S"),
        "state": np.array(states, np.int8),
        "size": np.array(sizes, np.int32),
        "orientation": np.array(orientations, np.int8),
        "thumbnail": np.array(thumbnails, np.uint8),
    }


def _inspect(data: bytes) -> tuple[int, tuple[int, int], int, Thumbnails]:
    size = (0, 0)
    orientation = 1
    blank = np.zeros(SIDE * SIDE, np.uint8)
    try:
        with Image.open(io.BytesIO(data)) as image:
            size = image.size
            # A JPEG decodes several times as quickly at a fraction of its size, and still shows if it is cut short.
            draft = image.draft("L", (8 * SIDE, 8 * SIDE))
            region = draft[1] if draft else None
            image.load()  # Pillow turns a TIFF here, and PNG's EXIF may follow the pixels.
            stated = image.getexif().get(ExifTags.Base.Orientation, 1)
            orientation = int(stated) if stated in range(1, 9) else 1
            if orientation > 4:  # a quarter turn
                size = size[::-1]
            square = Image.fromarray(thumbnail(in_eight_bits(image), region).reshape(SIDE, SIDE))
            square.getexif()[ExifTags.Base.Orientation] = orientation
            return WHOLE, size, orientation, np.asarray(ImageOps.exif_transpose(square)).ravel()
    except Image.DecompressionBombError:
        return TOO_LARGE, size, orientation, blank
    except DECODING_FAULTS:
        return UNDECODABLE, size, orientation, blank
