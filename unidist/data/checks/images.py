"""Checks on a split's image files: that they exist, can be decoded, and have the stated size."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from PIL import Image

from unidist.data.checks.problems import Problems, Severity
from unidist.data.images.decoding import ImageFinder
from unidist.data.images.inspection import TOO_LARGE, UNDECODABLE, WHOLE, Inspect
from unidist.data.table import Annotations, Arrays, Flags, Images, Indices


def check_images(
    annotations: Annotations, inspect: Inspect, problems: Problems, *, skip_missing: bool
) -> tuple[Annotations, Indices]:
    """Find and open each image's file, and fill in what it tells. Also return the rows that have no file."""
    folder, images = annotations.image_folder, annotations.images
    assert folder is not None
    given = images.file.to_pylist()
    stamps = folder.stamps(expected=given)
    if not stamps:
        problems.error("missing-image", folder, None, "this folder is missing or empty. Check `images`.")
        return annotations, np.zeros(0, int)
    names, found = _find_files(annotations, given, ImageFinder(stamps), skip_missing, problems)
    missing = np.setdiff1d(np.arange(len(images)), found)
    if not len(found):
        return annotations, missing

    found_names = [names[row] for row in found.tolist()]
    seen = inspect(annotations.title, folder, [(name, stamps[name]) for name in found_names])
    checksum_by_name = dict(zip(found_names, seen["checksum"].astype(str).tolist(), strict=True))
    checksums = pa.array([checksum_by_name.get(name) or None for name in names], pa.string())
    stated = images.size[found]
    is_unturned = np.zeros(len(images), bool)
    is_unturned[found] = _report_faults(annotations, found_names, stated, seen, problems)

    size = images.size.copy()
    size[found] = np.where(stated > 0, stated, seen["size"])
    file_bytes = images.bytes.copy()
    file_bytes[found] = [stamps[name].size for name in found_names]
    content = np.zeros(len(images), np.int64)
    content[found] = seen["content"]
    images = Images(images.id, pa.array(names, pa.string()), size, file_bytes, checksums, content, is_unturned)
    return replace(annotations, images=images), missing


def with_listed_files(annotations: Annotations) -> Annotations:
    """Fill in the names and byte sizes of unchecked images, from a listing alone. A missing file has 0 bytes."""
    if annotations.image_folder is None or annotations.images.bytes.any():
        return annotations
    given = annotations.images.file.to_pylist()
    bytes_by_name = annotations.image_folder.files(expected=given)
    finder = ImageFinder(bytes_by_name)
    names = [finder.find(name) or name for name in given]
    sizes = np.array([bytes_by_name.get(name, 0) for name in names], np.int64)
    return replace(annotations, images=replace(annotations.images, file=pa.array(names, pa.string()), bytes=sizes))


def _find_files(
    annotations: Annotations, given: Sequence[str], finder: ImageFinder, skip_missing: bool, problems: Problems
) -> tuple[list[str], Indices]:
    """Return all images' names, spelled as their files are, and the rows that were found."""
    images, folder, source = annotations.images, annotations.image_folder, annotations.source
    names = list(given)
    found, missing = [], []
    first_spelling: dict[str, str] = {}
    for row, name in enumerate(names):
        file = finder.find(name)
        if not file:
            missing.append(row)
        elif first_spelling.setdefault(file, name) != name:
            message = f"'{name}' and '{first_spelling[file]}' both lead to {folder}/{file}. Correct `images`."
            problems.error("missing-image", source, f"image {images.id[row]}", message)
        else:
            names[row] = file
            found.append(row)
    outcome = ", and is left out." if skip_missing else ". Add the image, correct `images`, or set `skip_missing`."
    problems.each(
        "warning" if skip_missing else "error",
        "missing-image",
        np.array(missing, int),
        lambda row: (source, f"image {images.id[row]}", f"'{names[row]}' is not in {folder}{outcome}"),
    )
    return names, np.array(found, int)


def _report_faults(
    annotations: Annotations, names: Sequence[str], stated: Indices, seen: Arrays, problems: Problems
) -> Flags:
    """Compare what was `seen` in the named files with their `stated` sizes, (n, 2). Return which fit only unturned."""
    folder = annotations.image_folder
    assert folder is not None

    def report(severity: Severity, kind: str, affected: Flags, template: str) -> None:
        def message(index: int) -> str:
            return template.format(seen=seen["size"][index], stated=stated[index], source=annotations.source)

        problems.each(
            severity, kind, np.flatnonzero(affected), lambda index: (folder / names[index], None, message(index))
        )

    state, orientation = seen["state"], seen["orientation"]
    fits_upright = (stated == seen["size"]).all(axis=1) | ~stated.any(axis=1)
    fits_unturned = ~fits_upright & (orientation > 4) & (stated[:, ::-1] == seen["size"]).all(axis=1)
    misfit = (
        "is {seen[0]}x{seen[1]}, but {source} says {stated[0]}x{stated[1]}, so its boxes may not fit. "
        "Use the original image, or correct the size."
    )
    too_large = f"has more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels. Cut it into tiles, or scale it down."
    undecodable = "is cut short or no image, so it is skipped in training and gets no detections."
    turned = "is turned by EXIF; its boxes are taken to fit it upright."
    unturned = "is turned by EXIF, but annotated at {stated[0]}x{stated[1]}, so it is used unturned."
    report("error", "wrong-size", (state == WHOLE) & ~fits_upright & ~fits_unturned, misfit)
    report("error", "too-many-pixels", state == TOO_LARGE, too_large)
    report("warning", "undecodable-image", state == UNDECODABLE, undecodable)
    report("warning", "turned-image", (orientation > 1) & fits_upright, turned)
    report("warning", "turned-image", fits_unturned, unturned)
    return fits_unturned
