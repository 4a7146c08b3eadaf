"""Examples that are still images: files in folders, or the boxes of detection data."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
from PIL import Image

from unidist.console import log
from unidist.data.images.crops import BoxCrop
from unidist.data.images.decoding import IMAGE_SUFFIXES, load_image
from unidist.data.table import Annotations
from unidist.errors import InputError
from unidist.storage import Location
from unidist.storage.listing import require_utf8, visible_files

_SHORTEST_SIDE = 4  # pixels of a box
_WHOLE_IMAGE = (0, 0, 2**31, 2**31)  # A box ends where its image does.


@dataclass(frozen=True)
class Crop:
    """An image, or a box of one."""

    file: Location
    name: str  # relative, and so the same wherever the data lie
    bytes: int
    label: str = ""  # the class
    domain: str = ""
    corners: tuple[int, int, int, int] | None = None  # None for the whole image
    size: tuple[int, int] | None = None  # the width and height that `corners` refer to

    def load(self) -> Image.Image:
        return load_image(self.file, self.size).crop(self.corners)

    def as_box(self, checksum: str | None = None) -> BoxCrop:
        return BoxCrop(0, self.file, checksum, self.size or (0, 0), self.corners or _WHOLE_IMAGE)


def list_images(folder: Location, levels: Sequence[str] = (), apart: Sequence[Location] = ()) -> list[Crop]:
    """List the images below a folder, but for those in `apart`.

    `levels` says what the folders above each image mean, of "domain" and "class". Deeper folders do not matter.
    """
    crops = []
    others = 0
    layout = "/".join([*levels, "image"])
    for name, size in visible_files(folder, apart).items():
        file = folder / name
        *parents, _ = name.split("/")
        is_deep_enough = len(parents) >= len(levels)
        if file.suffix in IMAGE_SUFFIXES:
            if not is_deep_enough:
                raise InputError(f"{file}: images here should be laid out as {layout}. Move it, or fix the path.")
            found = dict(zip(levels, map(_folder_meaning, parents), strict=False))
            crops.append(Crop(file, require_utf8(folder, name), size, found.get("class", ""), found.get("domain", "")))
        elif is_deep_enough:
            others += 1
    if not crops:
        raise InputError(f"{folder}: found no images, laid out as {layout}. Check the path.")
    if levels and all(crop.name.count("/") > len(levels) for crop in crops):
        log.warning(
            "%s: all images lie deeper than %s, so %s counts as '%s'.", folder, layout, crops[0].name, crops[0].label
        )
    if others:
        log.warning("%s: %d files are left out, as they are not %s.", folder, others, ", ".join(IMAGE_SUFFIXES))
    return crops


def _folder_meaning(name: str) -> str:
    """Undo the percent-escapes that a class such as `tv/monitor` needs, and join the accents that macOS splits."""
    return unicodedata.normalize("NFC", re.sub(r"%[0-7][0-9A-F]", lambda escape: unquote(escape[0]), name))


def draw_boxes(annotations: Annotations, classes: Mapping[int, tuple[str, int]], domain: str) -> list[Crop]:
    """Draw boxes at random. `classes` gives each wanted label's class name, and the most boxes to draw.

    At most one box comes from an image, since boxes of one image are too alike to be split between training and
    testing. Rare labels choose first, and none takes more than its share of the images that are left.
    """
    boxes, images = annotations.boxes, annotations.images
    limits = np.tile(images.size[boxes.image], 2)
    corners = np.hstack([boxes.xywh[:, :2], boxes.xywh[:, :2] + boxes.xywh[:, 2:]]).round().clip(0, limits).astype(int)
    usable = ~boxes.crowd & ~boxes.ignore & (corners[:, 2:] - corners[:, :2] >= _SHORTEST_SIDE).all(axis=1)
    random = np.random.default_rng(0)
    candidates = {}  # for each label, one box of each image that has it
    for label in classes:
        rows = random.permutation(np.flatnonzero(usable & (boxes.label == label)))
        candidates[label] = rows[np.sort(np.unique(boxes.image[rows], return_index=True)[1])]
    is_free = np.zeros(len(images), bool)
    is_free[boxes.image[usable & np.isin(boxes.label, list(classes))]] = True

    crops = []
    for labels_served, label in enumerate(sorted(candidates, key=lambda label: len(candidates[label]))):
        class_name, most = classes[label]
        fair_share = math.ceil(is_free.sum() / (len(candidates) - labels_served))
        rows = candidates[label]
        for row in rows[is_free[boxes.image[rows]]][: min(most, fair_share)].tolist():
            image = int(boxes.image[row])
            is_free[image] = False
            file, size = annotations.image_file(image)
            name = f"{annotations.title}/{images.file[image]}"
            box = tuple(corners[row].tolist())
            crops.append(Crop(file, name, int(images.bytes[image]), class_name, domain, box, size))
    return crops
