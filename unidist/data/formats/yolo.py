"""YOLO: a folder of text files, one for each image, or a split list of images."""

import math
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import yaml

from unidist.console import log, track
from unidist.data.checks.problems import Problems
from unidist.data.formats.cache import cached
from unidist.data.formats.common import (
    BoxCollector,
    Fault,
    ImagesByStem,
    Reading,
    SplitSource,
    common_folder,
    files_ending,
    images_by_stem,
    parse_each,
    stamps_of,
    without_suffix,
)
from unidist.data.formats.yolo_names import NAME_FILES, find_names
from unidist.data.images.decoding import IMAGE_SUFFIXES, folded
from unidist.data.labels import Label
from unidist.data.table import Annotations, Images, run_starts
from unidist.data.targets import Targets
from unidist.errors import SourceError
from unidist.parsing.text import parse_number, read_lines, read_start
from unidist.storage import Location, locate

_MOST_UNNAMED_CLASSES = 100_000
_Row = tuple[int, int, tuple[float, float, float, float], bytes | None]  # line, class, relative xywh and polygon
_Pairs = dict[str, tuple[str, Location | None]]  # stem: (image, label file if there is one)


def find_yolo_lists(folder: Location, names: Sequence[str]) -> list[str]:
    """Return the split lists among a data set's files, if there are several: one says no more than its folder."""
    lists = []
    for name in names:
        if re.fullmatch(r"([^/]*/)?(train|val|valid|test)[^/]{0,4}\.txt", name):
            lines = read_start(folder / name, 1024).strip().splitlines()
            if lines and lines[0].strip().lower().endswith(IMAGE_SUFFIXES):
                lists.append(name)
    return lists if len(lists) > 1 else []


def read_yolo(request: SplitSource, problems: Problems) -> Reading:
    source = request.source
    if source.is_folder() and (source / "labels").is_folder():  # as Roboflow has for each split
        source = source / "labels"
    pair_up = _pairs_in_folder if source.is_folder() else _pairs_in_list
    image_folder, pairs = pair_up(source, request.split.images, problems)
    stems = sorted(pairs)
    files = {image: file for image, stem in enumerate(stems) if (file := pairs[stem][1])}
    names = find_names(request, next(iter(files.values()), source).parent, problems)

    images = images_by_stem(stems, [pairs[stem][0] for stem in stems], np.zeros((len(stems), 2)))
    found = cached(
        source,
        stamps_of(list(files.values())),
        [request.dataset, names, stems, list(files)],
        partial(_parse_all, request, names, images, files),
        problems,
    )
    boxes = found.boxes
    annotations = replace(found, images=images, image_folder=image_folder)
    return Reading(annotations, lambda box: (files[boxes.image[box]], f"line {boxes.id[box]}"))


def _parse_all(
    request: SplitSource, names: tuple[str, ...] | None, images: Images, files: dict[int, Location], problems: Problems
) -> Annotations:
    collector = BoxCollector()
    class_count = len(names) if names else _MOST_UNNAMED_CLASSES
    for image, rows in zip(files, parse_each(list(files.values()), _parse, problems), strict=True):
        for row in rows or ():
            if isinstance(row, Fault):
                problems.error("unreadable", files[image], row.record, row.message)
                continue
            line, label, xywh, polygon = row
            if label < class_count:
                collector.add(image, line, label, xywh, mask=polygon)
            else:
                message = f"class {label} has no name; ids count from 0. Add it to `names`."
                problems.error("unknown-class", files[image], f"line {line}", message)
    boxes = collector.boxes()
    if names is None:
        problems.warn("unnamed-classes", request.source, None, "found no class names, so ids stand in. Set `names`.")
        names = tuple(map(str, range(boxes.label.max(initial=-1) + 1)))
    labels = tuple(Label(request.dataset, str(index), name) for index, name in enumerate(names))
    return Annotations(request.source, labels, images, boxes, in_pixels=False, masks_in_pixels=False)


def _swap_folder(location: Location, old: str, new: str) -> Location:
    """Replace the last folder called `old`, which is how YOLO gets from images to labels and back."""
    head, found, tail = f"{location.path}/".rpartition(f"/{old}/")
    return replace(location, path=f"{head}/{new}/{tail}".rstrip("/")) if found else location


def _pairs_in_folder(folder: Location, given: Location | None, problems: Problems) -> tuple[Location | None, _Pairs]:
    twins = (_swap_folder(folder, "labels", "images"), folder)
    image_folder = given or next((twin for twin in twins if files_ending(twin, IMAGE_SUFFIXES)), None)
    by_stem = ImagesByStem(image_folder, problems)
    pairs: _Pairs = {}
    for name in files_ending(folder, (".txt",)):
        stem = without_suffix(name)
        if posixpath.basename(name) not in NAME_FILES:
            pairs[stem] = (by_stem.get(stem) or f"{stem}.jpg", folder / name)

    unlabelled = by_stem.besides(image for image, _ in pairs.values())
    if image_folder and unlabelled:
        # Any other folder may also hold the images of other splits.
        belongs_to_split = image_folder in twins
        outcome = "count as images of nothing" if belongs_to_split else "are left out"
        message = f"{len(unlabelled)} images, such as {unlabelled[0]}, have no label file and {outcome}."
        problems.warn("unlabelled-pictures", image_folder, None, message)
        pairs |= {without_suffix(name): (name, None) for name in unlabelled if belongs_to_split}
    return image_folder, pairs


def _pairs_in_list(source: Location, given: Location | None, problems: Problems) -> tuple[Location | None, _Pairs]:
    lines = read_lines(source)
    for number, line in lines:
        if not line.lower().endswith(IMAGE_SUFFIXES):
            raise SourceError(source, f"'{line}' is not the path of an image, as in a YOLO list.", f"line {number}")
    if not lines:
        return given, {}
    listed = _listed_images([line for _, line in lines], source)
    folder = common_folder(listed)
    label_folder = _label_folder(folder)
    label_files = {without_suffix(name): label_folder / name for name in files_ending(label_folder, (".txt",))}
    names = [posixpath.relpath(image.path, folder.path) for image in listed]
    label_files = {folded(stem): file for stem, file in label_files.items()} | label_files
    stems = {name: without_suffix(name) for name in names}
    pairs: _Pairs = {
        stem: (name, label_files.get(stem) or label_files.get(folded(stem))) for name, stem in stems.items()
    }

    unlabelled = sum(file is None for _, file in pairs.values())
    if unlabelled == len(pairs):
        raise SourceError(source, f"found no label files for these images in {label_folder}. Check the paths.")
    if unlabelled:
        message = f"{unlabelled} images have no label file and count as images of nothing."
        problems.warn("unlabelled-pictures", source, None, message)
    return given or (folder if files_ending(folder, IMAGE_SUFFIXES) else None), pairs


def _label_folder(image_folder: Location) -> Location:
    twin = _swap_folder(image_folder, "images", "labels")
    return twin if twin.is_folder() else image_folder


def _listed_images(lines: list[str], source: Location) -> list[Location]:
    """Locate a list's images. Its paths may be another machine's, so leading folders are dropped until one fits."""
    paths = [line.replace("\\", "/").split("/") for line in lines]
    for dropped in range(len(paths[0])):
        first = locate("/".join(paths[0][dropped:]), source.parent)
        if first.is_file() or (_label_folder(first.parent) / f"{without_suffix(first.name)}.txt").is_file():
            return [locate("/".join(path[dropped:]), source.parent) for path in paths]
    raise SourceError(source, f"found neither the image '{lines[0]}' nor its label file. Check the paths.")


def _parse(file: Location) -> list[_Row | Fault]:
    rows: list[_Row | Fault] = []
    for number, line in read_lines(file):
        try:
            rows.append((number, *_parse_line(line)))
        except ValueError as error:
            rows.append(Fault(f"line {number}", f"'{line[:80]}' {error}."))
    return rows


def _parse_line(line: str) -> tuple[int, tuple[float, float, float, float], bytes | None]:
    """Return a line's class, its box as x, y, width and height in fractions, and its polygon as JSON or None."""
    try:
        label, *values = map(parse_number, re.split(r"[\s;]+", line))
    except ValueError:
        raise ValueError("should be numbers with spaces between them") from None
    if label < 0 or not label.is_integer():
        raise ValueError("should start with a class id, from 0 up")
    if len(values) == 4:
        x, y, width, height = values
        xywh = (x - width / 2, y - height / 2, width, height)
    elif len(values) >= 6 and len(values) % 2 == 0:
        xs, ys = values[0::2], values[1::2]
        xywh = (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
        if not math.isfinite(sum(values)):
            xywh = (math.nan,) * 4
    else:
        raise ValueError("should be `class x y width height`, or a class and a polygon")
    if max(values) > 2:
        raise ValueError("seems to be in pixels, and should be in fractions of the image")
    return int(label), xywh, msgspec.json.encode([values]) if len(values) > 4 else None


def write_yolo(targets: Targets, label_folder: Location) -> None:
    """Write a label file for each image. YOLO has no crowds, so those are left out."""
    split = targets.annotations
    boxes = split.boxes.take(np.argsort(split.boxes.image, kind="stable"))
    size = np.maximum(split.images.size[boxes.image], 1)
    low = np.clip(boxes.xywh[:, :2] / size, 0, 1)
    high = np.clip((boxes.xywh[:, :2] + boxes.xywh[:, 2:]) / size, 0, 1)
    centred = np.hstack([(low + high) / 2, high - low])
    is_inside = (high > low).all(axis=1)
    if not is_inside.all():
        log.warning(
            "%s: %d boxes are outside their image, so YOLO's files lack them.", split.source, (~is_inside).sum()
        )

    first = run_starts(boxes.image, len(split.images))
    with track(f"Exporting the labels of {split.title}", len(split.images)) as tracker:
        for image, name in enumerate(split.images.file.to_pylist()):
            lines = []
            for row in range(first[image], first[image + 1]):
                if is_inside[row] and not boxes.crowd[row]:
                    numbers = " ".join(f"{value:.6f}" for value in centred[row])
                    lines.append(f"{targets.classes[boxes.label[row]]} {numbers}\n")
            (label_folder / f"{without_suffix(name)}.txt").write("".join(lines).encode())
            tracker.advance()


def write_data_yaml(splits: Sequence[str], names: Sequence[str], file: Location) -> None:
    if lacking := [split for split in ("train", "val") if split not in splits]:
        log.warning("No data set has a `%s` split, and Ultralytics refuses %s without one. Add one.", lacking[0], file)
    content = {split: f"images/{split}" for split in splits} | {"names": dict(enumerate(names))}
    file.write(yaml.safe_dump(content, sort_keys=False, allow_unicode=True).encode())
