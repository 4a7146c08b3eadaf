"""Finding the splits in a data set's folder, by the layouts that the usual tools write."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from unidist.console import log
from unidist.data.checks.problems import Problems
from unidist.data.formats import read_annotations
from unidist.data.formats.common import SplitSource, without_suffix
from unidist.data.formats.cvat import is_cvat
from unidist.data.formats.open_images import is_box_table
from unidist.data.images.decoding import IMAGE_SUFFIXES, ImageFinder
from unidist.data.settings import DataConfig, SplitConfig
from unidist.errors import InputError
from unidist.storage import Location
from unidist.storage.listing import visible_files

SPLITS = ("train", "val", "test")
_SPLIT_WORD = re.compile(r"(?<![a-z])(train(?:ing)?|val(?:id|idation)?|test(?:ing)?)(?![a-z])")
_OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_|.*hierarchy")
_MOST_FILES_OF_SPLITS = 20  # More of a kind in a folder describe an image each.
_GLIMPSE = 2**16  # bytes


def find_splits(folder: Location) -> dict[str, SplitConfig]:
    """Where a set comes in several formats, the first that has a training split is taken."""
    if not folder.is_folder():
        raise InputError(f"{folder}: there is no such folder. Name a data set's folder.")
    names = list(visible_files(folder))
    layouts = [list(own(folder, names)) for own in (_voc_lists, _whole_files, _voc_folders, _yolo_lists, _yolo_folders)]
    _require_one_data_set(folder, [source for sources in layouts for source in sources])
    faults: list[str] = []
    for sources in filter(_can_train, layouts) if any(map(_can_train, layouts)) else filter(None, layouts):
        splits, own_faults = _splits_among(folder, sources, names)
        faults += own_faults
        if "train" in splits or (splits and not _can_train(sources)):
            for fault in faults:
                log.warning("%s It is left out.", fault)
            return {split: splits[split] for split in SPLITS if split in splits}
    raise InputError("\n".join(faults) or f"{folder}: found no COCO, Open Images, CVAT, VOC or YOLO annotations here.")


def _can_train(sources: Sequence[str]) -> bool:
    return any(_split_of(source) in ("train", None) for source in sources)


def _splits_among(
    folder: Location, sources: Sequence[str], names: Sequence[str]
) -> tuple[dict[str, SplitConfig], list[str]]:
    """Also return what is wrong with the others."""
    splits, faults = dict[str, SplitConfig](), []
    for source in sorted(sources, key=lambda source: (_split_of(source) is None, source)):
        split = _split_of(source) or "train"
        if split in splits:
            faults.append(f"{folder / source}: there is a {split} split already, {splits[split].annotations}.")
            continue
        try:
            splits[split] = _tried(folder, source, names)
        except InputError as error:
            faults.append(str(error))
    return splits, faults


def _split_of(source: str) -> str | None:
    words = _SPLIT_WORD.findall(source.lower())
    return next((split for split in SPLITS if words[-1].startswith(split)), None) if words else None


def _require_one_data_set(folder: Location, sources: Sequence[str]) -> None:
    tops = (source.partition("/")[0] for source in sources if "/" in source and _split_of(source) == "train")
    homes = sorted(
        {top for top in tops if not _split_of(top) and top.lower() not in ("annotations", "labels", "imagesets")}
    )
    if len(homes) > 1:
        raise InputError(
            f"{folder}: this holds several data sets. Name each: {' '.join(str(folder / own) for own in homes)}"
        )


def _by_folder(names: Sequence[str], suffix: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in names:
        if name.lower().endswith(suffix):
            found.setdefault(posixpath.dirname(name) or ".", []).append(name)
    return found


def _voc_lists(_: Location, names: Sequence[str]) -> Iterator[str]:
    lists = {name for name in names if re.search(r"(^|/)ImageSets/Main/(train|val|test|trainval)\.txt$", name)}
    for name in lists:  # `trainval` holds `val`, so one of them must go.
        home, file = posixpath.split(name)
        has_train, has_both = (f"{home}/{own}.txt" in lists for own in ("train", "trainval"))
        if file != ("trainval.txt" if has_train else "val.txt" if has_both else None):
            yield name


def _yolo_lists(folder: Location, names: Sequence[str]) -> list[str]:
    """A single list says no more than its folder."""
    texts = (name for name in names if re.search(r"(^|/)(train|val|valid|test)[^/]{0,4}\.txt$", name))
    few = [name for name in texts if name.count("/") < 2]
    starts = ((name, (folder / name).read(1024).decode(errors="replace").strip().splitlines()[:1]) for name in few)
    lists = [name for name, lines in starts if any(line.strip().lower().endswith(IMAGE_SUFFIXES) for line in lines)]
    return lists if len(lists) > 1 else []


def _whole_files(folder: Location, names: Sequence[str]) -> Iterator[str]:
    def is_coco(file: Location) -> bool:
        keys = rb'"(images|annotations|categories)"\s*:'
        return (
            not _OTHER_TASKS.match(file.name) and re.search(keys, file.read(_GLIMPSE).replace(b"\0", b"")) is not None
        )

    for suffix, fits in ((".json", is_coco), (".csv", is_box_table), (".xml", is_cvat)):
        for own in _by_folder(names, suffix).values():
            yield from (name for name in own if len(own) <= _MOST_FILES_OF_SPLITS and fits(folder / name))


def _voc_folders(folder: Location, names: Sequence[str]) -> set[str]:
    return _tops([name for name, own in _by_folder(names, ".xml").items() if not is_cvat(folder / own[0])])


def _yolo_folders(_: Location, names: Sequence[str]) -> set[str]:
    """Those with a text file that is named as an image is."""
    stems = {without_suffix(posixpath.basename(name)) for name in names if name.lower().endswith(IMAGE_SUFFIXES)}
    texts = _by_folder(names, ".txt").items()
    return _tops(
        [name for name, own in texts if any(without_suffix(posixpath.basename(file)) in stems for file in own)]
    )


def _tops(folders: Sequence[str]) -> set[str]:
    """A split may spread its files over folders below the one that says what it holds."""

    def top(folder: str) -> str:
        parts = folder.split("/")
        telling = [at for at, part in enumerate(parts) if _split_of(part) or part.lower() in ("labels", "annotations")]
        return "/".join(parts[: telling[-1] + 1]) if telling else folder

    return set(map(top, folders))


def _tried(folder: Location, source: str, names: Sequence[str]) -> SplitConfig:
    """Read the split, and name its images if the layout does not imply them."""
    file = folder / source
    split = SplitConfig(annotations=file)
    found = read_annotations(SplitSource(folder.name, file, split, DataConfig(train=split)), Problems(file)).annotations
    if not len(found.boxes):
        raise InputError(f"{file}: this has no boxes.")
    if found.image_folder is not None:
        return split
    finder = ImageFinder(name for name in names if name.lower().endswith(IMAGE_SUFFIXES))
    wanted = found.images.file[:: len(found.images) // 64 + 1].to_pylist()
    homes = [posixpath.dirname(match) for own in wanted if own and (match := finder.find(own))]
    if not homes:
        log.warning("%s: found no images for it in %s. Set its `images` in the config.", file, folder)
        return split
    return SplitConfig(annotations=file, images=folder / posixpath.commonpath(homes))
