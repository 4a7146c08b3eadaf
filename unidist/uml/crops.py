"""Examples that are still images: files in folders, or the boxes of detection data."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
from PIL import Image

from unidist.console import log
from unidist.data.images.decoding import IMAGE_SUFFIXES, load_image
from unidist.data.table import Annotations
from unidist.errors import InputError
from unidist.storage import Location
from unidist.storage.listing import require_utf8, visible_files

_SHORTEST_SIDE = 4  # pixels of a box


@dataclass(frozen=True)
class Crop:
    file: Location
    name: str  # relative, and so the same wherever the data lie
    bytes: int
    label: str = ""  # the class
    domain: str = ""
    corners: tuple[int, int, int, int] | None = None  # None for the whole image
    size: tuple[int, int] | None = None  # the width and height that `corners` refer to

    def load(self) -> Image.Image:
        return load_image(self.file, self.size).crop(self.corners)


def list_images(folder: Location, levels: Sequence[str] = (), apart: Sequence[Location] = ()) -> list[Crop]:
    """`levels` names the folders above each image, of "domain" and "class". Deeper folders do not matter."""
    crops, others = [], 0
    layout = "/".join([*levels, "picture"])
    for name, size in visible_files(folder, apart).items():
        *parents, _ = name.split("/")
        if (folder / name).suffix not in IMAGE_SUFFIXES:
            others += len(parents) >= len(levels)
            continue
        if len(parents) < len(levels):
            raise InputError(f"{folder / name}: images here should be laid out as {layout}. Move it, or fix the path.")
        found = {level: _folder_meaning(parent) for level, parent in zip(levels, parents, strict=False)}
        crops.append(
            Crop(folder / name, require_utf8(folder, name), size, found.get("class", ""), found.get("domain", ""))
        )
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
    """A class such as `tv/monitor` needs percent-escapes to be a folder; macOS takes accents apart."""
    return unicodedata.normalize("NFC", re.sub(r"%[0-7][0-9A-F]", lambda escape: unquote(escape[0]), name))


def draw_boxes(annotations: Annotations, classes: Mapping[int, tuple[str, int]], domain: str) -> list[Crop]:
    """`classes` gives the wanted labels' class names and numbers of boxes. At most one comes from an image.

    Boxes of one image are too alike to be split between training and testing. Rare labels choose first.
    """
    boxes, random = annotations.boxes, np.random.default_rng(0)
    limits = np.tile(annotations.images.size[boxes.image], 2)
    corners = np.hstack([boxes.xywh[:, :2], boxes.xywh[:, :2] + boxes.xywh[:, 2:]]).round().clip(0, limits).astype(int)
    usable = ~boxes.crowd & ~boxes.ignore & (corners[:, 2:] - corners[:, :2] >= _SHORTEST_SIDE).all(axis=1)
    rows = {label: random.permutation(np.flatnonzero(usable & (boxes.label == label))) for label in classes}
    free = np.zeros(len(annotations.images), bool)
    free[boxes.image[usable & np.isin(boxes.label, list(classes))]] = True
    crops = []
    for served, label in enumerate(sorted(rows, key=lambda label: len(set(boxes.image[rows[label]])))):
        own = rows[label][np.sort(np.unique(boxes.image[rows[label]], return_index=True)[1])]
        label_name, most = classes[label]
        fair_share = -(-int(free.sum()) // (len(rows) - served))
        for row in own[free[boxes.image[own]]][: min(most, fair_share)].tolist():
            image = int(boxes.image[row])
            free[image] = False
            file, size = annotations.image_file(image)
            name = f"{annotations.title}/{annotations.images.file[image]}"
            crops.append(
                Crop(
                    file,
                    name,
                    int(annotations.images.bytes[image]),
                    label_name,
                    domain,
                    tuple(corners[row].tolist()),
                    size,
                )
            )
    return crops
