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
from unidist.storage import Location

# (title, folder, (name, bytes) of each file) to the result of `inspect_pictures`
Inspect = Callable[[str, Location, Sequence[tuple[str, int]]], Arrays]

WHOLE, UNDECODABLE, TOO_LARGE = range(3)
IMAGES_PER_SHARD = 256


def inspect_here(title: str, folder: Location, files: Sequence[tuple[str, int]]) -> Arrays:
    """The `Inspect` that runs in this process, and remembers nothing."""
    shards = []
    with track(f"Inspecting {title}", len(files)) as tracker:
        for shard in map_in_threads(inspect_images, folder, in_batches(files, IMAGES_PER_SHARD)):
            shards.append(shard)
            tracker.advance(len(shard["state"]))
    return joined_arrays(shards)


def inspect_images(folder: Location, files: Sequence[tuple[str, int]]) -> Arrays:
    """Return each one's `state`, upright `size`, EXIF `orientation` and upright `thumbnail`; zeros where unknown."""
    with ThreadPoolExecutor(4) as pool:  # for the sake of S3
        columns = zip(*pool.map(lambda file: _inspect((folder / file[0]).read()), files), strict=True)
    kinds = {"state": np.int8, "size": np.int32, "orientation": np.int8, "thumbnail": np.uint8}
    return {name: np.array(column, kind) for (name, kind), column in zip(kinds.items(), columns, strict=True)}


def _inspect(data: bytes) -> tuple[int, tuple[int, int], int, Thumbnails]:
    size, orientation, small = (0, 0), 1, np.zeros(SIDE * SIDE, np.uint8)
    try:
        with Image.open(io.BytesIO(data)) as picture:
            size = picture.size
            # A JPEG decodes several times as quickly at a fraction of its size, and still shows if it is cut short.
            region = (picture.draft("L", (8 * SIDE, 8 * SIDE)) or (None, None))[1]
            picture.load()  # Pillow turns a TIFF here, and PNG's EXIF may follow the pixels.
            stated = picture.getexif().get(ExifTags.Base.Orientation)
            orientation = next((own for own in range(1, 9) if own == stated), 1)
            size = size[::-1] if orientation > 4 else size
            square = Image.fromarray(thumbnail(in_eight_bits(picture), region).reshape(SIDE, SIDE))
            square.getexif()[ExifTags.Base.Orientation] = orientation
            return WHOLE, size, orientation, np.asarray(ImageOps.exif_transpose(square)).ravel()
    except Image.DecompressionBombError:
        return TOO_LARGE, size, orientation, small
    except DECODING_FAULTS:
        return UNDECODABLE, size, orientation, small
