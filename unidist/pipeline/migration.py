"""Bringing what earlier releases stored in an output up to date."""

from collections.abc import Sequence

import numpy as np

from unidist.data.images.inspection import ImageFile
from unidist.data.table import Arrays, digest_of
from unidist.state.stage import Stage, fingerprint
from unidist.storage import Location


def with_adopted_images(output: Location, title: str, files: Sequence[ImageFile], inspected: Arrays) -> Arrays:
    """Return an inspection without its checksums if the output's stages know these images by name and size alone.

    Their content is noted at first sight. While it stays so, the fingerprints do too, and nothing is trained again.
    """
    by_size = fingerprint([(name, stamp.size) for name, stamp in files])
    if not Stage(output, "pictures", version=1, split=title, pictures=by_size).done:
        return inspected
    content = digest_of(inspected["checksum"].astype(str)).encode()
    adopted = Stage(output, "adopted", version=1, split=title, files=by_size)
    if not adopted.done:
        adopted.finish({"content.txt": content})
    return inspected | {"checksum": np.zeros(len(files), "S1")} if adopted.read("content.txt") == content else inspected
