"""Finding the splits in a data set's folder. What it says about itself comes first, and guessing from paths last."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from unidist.console import log
from unidist.data.checks.problems import Problems
from unidist.data.formats import FORMATS, KNOWN, read_annotations
from unidist.data.formats.common import SplitSource
from unidist.data.formats.layout import SPLITS, FolderLayout, Found, Listing, Sureness, split_of
from unidist.data.formats.others import other_format_in
from unidist.data.images.decoding import ImageFinder
from unidist.data.settings import DataConfig, SplitConfig
from unidist.data.table import Annotations
from unidist.errors import InputError, SourceError
from unidist.storage import Location
from unidist.storage.listing import visible_files

# Where trainers and unidist leave what their detectors have found.
_OUTPUTS = re.compile(r"(^|/)(runs|wandb|predictions|predict\d*|exp\d*/labels)/")


def find_splits(folder: Location) -> dict[str, SplitConfig]:
    """Return the splits in a data set's folder. Of several layouts, the surest with a training split is taken."""
    if not folder.is_folder():
        other = folder.is_file() and other_format_in(Listing(folder.parent, [folder.name]))
        raise other or SourceError(folder, "there is no such folder. Name a data set's folder.")
    listing = Listing(folder, [name for name in visible_files(folder) if not _OUTPUTS.search(name)])
    layouts = sorted((layout for layout in _layouts(listing) if layout.found), key=lambda layout: -layout.sureness)
    _require_one_data_set(folder, layouts)
    faults: list[str] = []
    trainable = [layout for layout in layouts if any(found.split in ("train", None) for found in layout.found)]
    for layout in trainable or layouts:
        splits, new_faults = _splits_among(listing, layout.found)
        faults += new_faults
        if "train" in splits or (splits and not trainable):
            for fault in faults:
                log.warning("%s It is left out.", fault)
            return {split: splits[split] for split in SPLITS if split in splits}
    if other := other_format_in(listing):
        faults.append(str(other))
    if faults:
        raise InputError("\n".join(faults))
    raise SourceError(folder, f"found no {KNOWN} annotations here.")


def _layouts(listing: Listing) -> Iterator[FolderLayout]:
    """Files that each hold a split make one layout, whatever their formats."""
    whole: dict[str, Found] = {}
    for each in FORMATS.values():
        files = each.files_in(listing)
        if each.has_file_per_image:
            folders = sorted({_split_folder(posixpath.dirname(name) or ".") for name in files})
            guessed = [Found(folder, split_of(folder)) for folder in folders]
            yield FolderLayout(each.sureness, guessed)
        else:
            guessed = []
            whole |= {name: Found(name, split_of(name)) for name in files}
        for sureness, found in each.declared(listing):
            yield FolderLayout(sureness, [*found, *_undeclared(guessed, found)])
    yield FolderLayout(Sureness.FILE_PER_SPLIT, list(whole.values()))


def _undeclared(guessed: Sequence[Found], declared: Sequence[Found]) -> list[Found]:
    """A trainer's own file often leaves out the test split, which it has no use for."""
    splits, sources = {found.split for found in declared}, {found.source for found in declared}
    return [
        found
        for found in guessed
        if declared and found.split not in {None, "train", *splits} and found.source not in sources
    ]


def _splits_among(listing: Listing, sources: Sequence[Found]) -> tuple[dict[str, SplitConfig], list[str]]:
    """Return the splits that these sources give, and a message for each source that gives none.

    Several sources of one split are its parts, unless they describe the same images.
    """
    parts: dict[str, list[SplitConfig]] = {}
    images: dict[str, set[str]] = {}
    faults = []
    for found in sorted(sources, key=lambda found: (found.split is None, found.source)):
        split, file = found.split or "train", listing.folder / found.source
        try:
            if found.split is None and any(other.split == "train" for other in sources):
                raise SourceError(file, "this names no split, and there is a train split.")
            config, annotations = _read(listing, found)
        except InputError as error:
            faults.append(str(error))
            continue
        folder = config.images or annotations.image_folder or listing.folder
        files = {(folder / name).path for name in annotations.images.file.to_pylist()}
        earlier = parts.get(split, [config])[0].annotations
        if files & images.get(split, set()) or (earlier and earlier.suffix != file.suffix):
            faults.append(f"{file}: there is a {split} split already, {earlier}.")
        else:
            parts.setdefault(split, []).append(config)
            images.setdefault(split, set()).update(files)
    splits = {split: each[0] if len(each) == 1 else SplitConfig(parts=tuple(each)) for split, each in parts.items()}
    return splits, faults


def _require_one_data_set(folder: Location, layouts: Sequence[FolderLayout]) -> None:
    def homes(layout: FolderLayout) -> set[str]:
        tops = (
            found.source.partition("/")[0] for found in layout.found if "/" in found.source and found.split == "train"
        )
        return {top for top in tops if not split_of(top) and top.lower() not in ("annotations", "labels", "imagesets")}

    all_homes = set[str]().union(*map(homes, layouts))
    is_declared = any(layout.sureness == Sureness.DECLARED and homes(layout) == all_homes for layout in layouts)
    if len(all_homes) > 1 and not is_declared:
        paths = " ".join(str(folder / home) for home in sorted(all_homes))
        raise SourceError(folder, f"this holds several data sets. Name each: {paths}")


def _split_folder(folder: str) -> str:
    """Cut a path after its last part that names a split or annotations. A split may have subfolders below that."""
    parts = folder.split("/")
    while parts and not split_of(parts[-1]) and parts[-1].lower() not in ("labels", "label_2", "annotations"):
        parts.pop()
    return "/".join(parts) or folder


def _read(listing: Listing, found: Found) -> tuple[SplitConfig, Annotations]:
    """Read a source, and name its images if the layout does not imply them."""
    folder, file = listing.folder, listing.folder / found.source
    split, problems = SplitConfig(annotations=file, subset=found.subset), Problems(file)
    annotations = read_annotations(SplitSource(folder.name, file, split, DataConfig(train=split)), problems).annotations
    if not len(annotations.boxes):
        error = next((problem for problem in problems.summary(1) if problem.severity == "error"), None)
        raise InputError(str(error)) if error else SourceError(file, "this has no boxes.")
    if annotations.image_folder is not None:
        return split, annotations
    wanted = annotations.images.file[:: len(annotations.images) // 64 + 1].to_pylist()
    # Frames are often numbered anew in each split.
    for names in (
        [name for name in listing.images if split_of(posixpath.dirname(name)) == found.split],
        listing.images,
    ):
        finder = ImageFinder(names)
        if homes := [posixpath.dirname(match) for name in wanted if name and (match := finder.find(name))]:
            return split.model_copy(update={"images": folder / posixpath.commonpath(homes)}), annotations
    log.warning("%s: found no images for it in %s. Set its `images` in the config.", file, folder)
    return split, annotations
