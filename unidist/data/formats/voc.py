"""Pascal VOC: a folder of XML files, or a split list such as ImageSets/Main/val.txt."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from unidist.data.checks.problems import Problems
from unidist.data.formats.cache import cached
from unidist.data.formats.common import (
    BoxCollector,
    Fault,
    ImagesByStem,
    Reading,
    SplitSource,
    files_ending,
    images_by_stem,
    parse_each,
    stamps_of,
    without_suffix,
)
from unidist.data.images.decoding import IMAGE_SUFFIXES
from unidist.data.labels import Label
from unidist.data.table import Annotations, renumbered
from unidist.errors import SourceError, suggest
from unidist.parsing.text import parse_number, read_lines
from unidist.parsing.xml_files import read_xml
from unidist.storage import Location


@dataclass(frozen=True)
class _Object:
    name: str
    xywh: tuple[float, float, float, float]
    difficult: bool


@dataclass(frozen=True)
class _VocFile:
    filename: str = ""
    size: tuple[float, float] = (0, 0)
    objects: tuple[_Object | Fault, ...] = ()


def is_voc_split_list(source: Location) -> bool:
    return _annotations_above(source) is not None


def find_voc_lists(names: Sequence[str]) -> list[str]:
    """Return the split lists among a data set's files. `trainval` holds `val`, so only one of the two is taken."""
    lists = {name for name in names if re.search(r"(^|/)ImageSets/Main/(train|val|test|trainval)\.txt$", name)}
    for folder in set(map(posixpath.dirname, lists)):
        if f"{folder}/train.txt" in lists:
            lists.discard(f"{folder}/trainval.txt")
        elif f"{folder}/trainval.txt" in lists:
            lists.discard(f"{folder}/val.txt")
    return sorted(lists)


def read_voc(request: SplitSource, problems: Problems) -> Reading:
    source = request.source
    folder, names = _annotation_files(source, problems)
    files = [folder / name for name in names]
    stems = [without_suffix(name) for name in names]
    context = [request.dataset, request.config.names, stems]
    found = cached(source, stamps_of(files), context, partial(_parse_all, request, stems, files), problems)
    boxes = found.boxes
    image_folder = request.split.images or _implied_images(folder)
    # Renaming an image and its XML file leaves `filename` behind, so an image of the same stem wins.
    same_stem = ImagesByStem(image_folder, problems)
    stated = zip(stems, found.images.file.to_pylist(), strict=True)
    images = images_by_stem(
        stems, [same_stem.get(stem) or name or f"{stem}.jpg" for stem, name in stated], found.images.size
    )
    if image_folder and source.is_folder() and (unlabelled := same_stem.besides(images.file.to_pylist())):
        message = f"{len(unlabelled)} images, such as {unlabelled[0]}, have no XML file and are left out."
        problems.warn("unlabelled-pictures", image_folder, None, message)
    annotations = replace(found, images=images, image_folder=image_folder)
    return Reading(annotations, lambda box: (files[boxes.image[box]], f"object {boxes.id[box]}"))


def _parse_all(request: SplitSource, stems: list[str], files: list[Location], problems: Problems) -> Annotations:
    given = request.config.names or None
    seen: dict[str, int] = {}
    collector = BoxCollector()
    image_names = []
    sizes = []
    for image, parsed in enumerate(parse_each(files, _parse, problems)):
        content = parsed or _VocFile()
        image_names.append(content.filename)
        sizes.append(content.size)
        for position, found in enumerate(content.objects, start=1):
            if isinstance(found, Fault):
                problems.error("unreadable", files[image], found.record, found.message)
            elif given is not None and found.name not in given:
                message = f"the class '{found.name}' is not in `names`.{suggest(found.name, given)}"
                problems.error("unknown-class", files[image], f"object {position}", message)
            else:
                label = seen.setdefault(found.name, len(seen))
                collector.add(image, position, label, found.xywh, ignore=found.difficult)

    classes = list(dict.fromkeys(given or sorted(seen)))
    boxes = renumbered(collector.boxes(), "label", np.array([classes.index(name) for name in seen], np.int32))
    labels = tuple(Label(request.dataset, name, name) for name in classes)
    return Annotations(request.source, labels, images_by_stem(stems, image_names, sizes), boxes)


def _annotations_above(split_list: Location) -> Location | None:
    folders = (split_list.parent.parent.parent, split_list.parent.parent, split_list.parent)
    if "ImageSets" in (split_list.parent.name, split_list.parent.parent.name):
        return next((root / "Annotations" for root in folders if (root / "Annotations").is_folder()), None)
    return split_list.parent / "Annotations" if (split_list.parent / "Annotations").is_folder() else None


def _annotation_files(source: Location, problems: Problems) -> tuple[Location, list[str]]:
    if source.is_folder():
        folder = source / "Annotations" if (source / "Annotations").is_folder() else source
        return folder, files_ending(folder, (".xml",))
    listed_folder = _annotations_above(source)
    if listed_folder is None:
        raise SourceError(source, "found no `Annotations` folder for this split list. Use VOC's layout.")
    by_stem = {without_suffix(name): name for name in files_ending(listed_folder, (".xml",))}
    names = set()
    for number, line in read_lines(source):
        # A list for one class has a second column, and some tools list file names.
        spellings = (line, line.split()[0], without_suffix(line))
        name = next((by_stem[stem] for stem in spellings if stem in by_stem), None)
        if name is None:
            message = f"there is no {line}.xml in {listed_folder}. Add it, or take the line out."
            problems.error("missing-annotations", source, f"line {number}", message)
        else:
            names.add(name)
    return listed_folder, sorted(names)


def _implied_images(folder: Location) -> Location | None:
    if files_ending(folder, IMAGE_SUFFIXES):
        return folder
    siblings = (folder.parent / name for name in ("JPEGImages", "images"))
    return next((sibling for sibling in siblings if sibling.is_folder()), None)


def _parse(file: Location) -> _VocFile:
    root = read_xml(file)
    if root.tag != "annotation":
        raise SourceError(file, f"the root element is <{root.tag}>, and Pascal VOC's is <annotation>.")
    objects: list[_Object | Fault] = []
    for position, element in enumerate(root.findall("object"), start=1):
        try:
            objects.append(_parse_object(element))
        except ValueError as error:
            objects.append(Fault(f"object {position}", f"{error}."))
    try:
        size = _number(root, "size/width"), _number(root, "size/height")
    except ValueError:
        size = 0, 0  # The image will tell.
    return _VocFile(_text(root, "filename"), size, tuple(objects))


def _parse_object(element: Element) -> _Object:
    name = _text(element, "name")
    if not name:
        raise ValueError("<name> is missing or empty")
    # VOC counts pixels from 1, but the tools that write its format count from 0: no shift.
    left, top, right, bottom = (_number(element, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
    difficult = _text(element, "difficult").lower() in {"1", "1.0", "true", "yes"}
    return _Object(name, (left, top, right - left, bottom - top), difficult)


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _number(element: Element, path: str) -> float:
    try:
        return parse_number(_text(element, path))
    except ValueError:
        raise ValueError(f"<{path}> should be a number, and is '{_text(element, path)}'") from None
