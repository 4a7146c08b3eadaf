"""Finding the splits in a data set's folder, by the layouts that the usual tools write."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import chain

from unidist.console import log
from unidist.data.checks.problems import Problems
from unidist.data.formats import read_annotations
from unidist.data.formats.coco import is_coco
from unidist.data.formats.common import SplitSource, without_suffix
from unidist.data.formats.cvat import is_cvat
from unidist.data.formats.open_images import is_box_table
from unidist.data.formats.voc import find_voc_lists
from unidist.data.formats.yolo import find_yolo_lists
from unidist.data.images.decoding import IMAGE_SUFFIXES, ImageFinder
from unidist.data.settings import DataConfig, SplitConfig
from unidist.errors import InputError, SourceError
from unidist.storage import Location
from unidist.storage.listing import visible_files

SPLITS = ("train", "val", "test")
_SPLIT_WORD = re.compile(r"(?<![a-z])(train(?:ing)?|val(?:id|idation)?|test(?:ing)?)(?![a-z])")
_MOST_FILES_OF_SPLITS = 20  # More of a kind in a folder describe an image each.


def find_splits(folder: Location) -> dict[str, SplitConfig]:
    """Return the splits in a data set's folder. Of several formats, the first with a training split is taken."""
    if not folder.is_folder():
        raise SourceError(folder, "there is no such folder. Name a data set's folder.")
    names = list(visible_files(folder))
    layouts = [
        find_voc_lists(names),
        list(_whole_files(folder, names)),
        _voc_folders(folder, names),
        find_yolo_lists(folder, names),
        _yolo_folders(names),
    ]
    _require_one_data_set(folder, list(chain.from_iterable(layouts)))
    faults: list[str] = []
    trainable = [sources for sources in layouts if _can_train(sources)]
    for sources in trainable or layouts:
        splits, new_faults = _splits_among(folder, sources, names)
        faults += new_faults
        if "train" in splits or (splits and not trainable):
            for fault in faults:
                log.warning("%s It is left out.", fault)
            return {split: splits[split] for split in SPLITS if split in splits}
    if faults:
        raise InputError("\n".join(faults))
    raise SourceError(folder, "found no COCO, Open Images, CVAT, VOC or YOLO annotations here.")


def _can_train(sources: Sequence[str]) -> bool:
    return any(_split_of(source) in ("train", None) for source in sources)


def _splits_among(
    folder: Location, sources: Sequence[str], names: Sequence[str]
) -> tuple[dict[str, SplitConfig], list[str]]:
    """Return the splits that these sources give, and a message for each source that gives none."""
    splits: dict[str, SplitConfig] = {}
    faults = []
    for source in sorted(sources, key=lambda source: (_split_of(source) is None, source)):
        split = _split_of(source) or "train"
        if split in splits:
            faults.append(f"{folder / source}: there is a {split} split already, {splits[split].annotations}.")
            continue
        try:
            splits[split] = _split_config(folder, source, names)
        except InputError as error:
            faults.append(str(error))
    return splits, faults


def _split_of(source: str) -> str | None:
    """Return the split that a path names last, if it names any."""
    words = _SPLIT_WORD.findall(source.lower())
    if not words:
        return None
    return next(split for split in SPLITS if words[-1].startswith(split))


def _require_one_data_set(folder: Location, sources: Sequence[str]) -> None:
    tops = (source.partition("/")[0] for source in sources if "/" in source and _split_of(source) == "train")
    homes = sorted(
        {top for top in tops if not _split_of(top) and top.lower() not in ("annotations", "labels", "imagesets")}
    )
    if len(homes) > 1:
        paths = " ".join(str(folder / home) for home in homes)
        raise SourceError(folder, f"this holds several data sets. Name each: {paths}")


def _by_folder(names: Sequence[str], suffix: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in names:
        if name.lower().endswith(suffix):
            found.setdefault(posixpath.dirname(name) or ".", []).append(name)
    return found


def _whole_files(folder: Location, names: Sequence[str]) -> Iterator[str]:
    """Yield the COCO, Open Images and CVAT files, which each hold a whole split."""
    for suffix, fits in ((".json", is_coco), (".csv", is_box_table), (".xml", is_cvat)):
        for files in _by_folder(names, suffix).values():
            if len(files) <= _MOST_FILES_OF_SPLITS:
                yield from (name for name in files if fits(folder / name))


def _voc_folders(folder: Location, names: Sequence[str]) -> list[str]:
    xml_files = _by_folder(names, ".xml")
    return sorted({_split_folder(home) for home, files in xml_files.items() if not is_cvat(folder / files[0])})


def _yolo_folders(names: Sequence[str]) -> list[str]:
    """Return the folders with a text file that has the stem of an image."""

    def stem(name: str) -> str:
        return without_suffix(posixpath.basename(name))

    image_stems = {stem(name) for name in names if name.lower().endswith(IMAGE_SUFFIXES)}
    texts = _by_folder(names, ".txt")
    return sorted({_split_folder(home) for home, files in texts.items() if image_stems.intersection(map(stem, files))})


def _split_folder(folder: str) -> str:
    """Cut a path after its last part that names a split or annotations. A split may have subfolders below that."""
    parts = folder.split("/")
    while parts and not _split_of(parts[-1]) and parts[-1].lower() not in ("labels", "annotations"):
        parts.pop()
    return "/".join(parts) or folder


def _split_config(folder: Location, source: str, names: Sequence[str]) -> SplitConfig:
    """Read the split, and name its images if the layout does not imply them."""
    file = folder / source
    split = SplitConfig(annotations=file)
    found = read_annotations(SplitSource(folder.name, file, split, DataConfig(train=split)), Problems(file)).annotations
    if not len(found.boxes):
        raise SourceError(file, "this has no boxes.")
    if found.image_folder is not None:
        return split
    finder = ImageFinder(name for name in names if name.lower().endswith(IMAGE_SUFFIXES))
    wanted = found.images.file[:: len(found.images) // 64 + 1].to_pylist()
    homes = [posixpath.dirname(match) for name in wanted if name and (match := finder.find(name))]
    if not homes:
        log.warning("%s: found no images for it in %s. Set its `images` in the config.", file, folder)
        return split
    return SplitConfig(annotations=file, images=folder / posixpath.commonpath(homes))
