"""One module for each annotation format, and the choice between them."""

import re
from dataclasses import replace

from unidist.data.checks.problems import Problems
from unidist.data.formats.coco import read_coco
from unidist.data.formats.common import Reading, SplitSource, files_ending
from unidist.data.formats.cvat import is_cvat, read_cvat
from unidist.data.formats.open_images import is_box_table, read_open_images
from unidist.data.formats.voc import is_voc_split_list, read_voc
from unidist.data.formats.yolo import read_yolo
from unidist.data.settings import Format
from unidist.errors import MissingFileError, SourceError
from unidist.storage import Location

_READERS = {"coco": read_coco, "voc": read_voc, "yolo": read_yolo, "openimages": read_open_images, "cvat": read_cvat}


def read_annotations(request: SplitSource, problems: Problems) -> Reading:
    """Read a split in any format. Faults of single records go to `problems`; others raise `InputError`."""
    source = request.source
    form = request.split.format
    if source.is_folder():
        source = source if form in ("voc", "yolo") else _file_within(source)
    elif not source.is_file():
        raise MissingFileError(source, "there is no such file or folder. Check the path, and `root`.")
    form = form or _detect_format(source)
    reading = _READERS[form](replace(request, source=source), problems)
    names = request.config.names
    if names and form not in ("voc", "yolo") and not {label.name for label in reading.annotations.labels} <= set(names):
        problems.warn("names-disagree", source, None, "names its own classes, so `names` is not used. See `rename`.")
    return reading


def _file_within(folder: Location) -> Location:
    """Return the one annotation file in an export's folder, or the folder itself if it is VOC's or YOLO's."""
    if _format_of_folder(folder):
        return folder
    files = [folder / name for name in files_ending(folder, (".json", ".csv", ".xml")) if not _is_note(name)]
    files = [file for file in files if file.suffix != ".csv" or is_box_table(file)]
    files = [file for file in files if file.suffix != ".json" or "hierarchy" not in file.name]
    if len(files) > 1:
        raise SourceError(folder, f"this holds {files[0].name}, {files[1].name} and perhaps more. Name one file.")
    return files[0] if files else folder


def _format_of_folder(folder: Location) -> Format | None:
    """Return VOC or YOLO if the folder has an annotation file for each image. A stray file does not decide."""
    names = [name for name in files_ending(folder, (".xml", ".txt", ".json", ".csv")) if not _is_note(name)]
    xml_files = [name for name in names if name.lower().endswith(".xml")]
    if len(xml_files) == 1 and is_cvat(folder / xml_files[0]):
        xml_files = []
    texts = [name for name in names if name.lower().endswith(".txt")]
    others = len(names) - len(xml_files) - len(texts)
    if xml_files and len(xml_files) >= sum("ImageSets/" not in name for name in texts):
        return "voc"
    if len(texts) > others or (texts and len(texts) == others and not _is_list(texts[0])):
        return "yolo"
    return None


def _is_note(name: str) -> bool:
    return re.fullmatch(r"(.*/)?(notes\.json|(readme|licen[cs]e|source)[^/]*\.txt)", name, re.IGNORECASE) is not None


def _is_list(name: str) -> bool:
    return re.fullmatch(r"(classes|labels|train|val|valid|test)\.txt", name) is not None


def _detect_format(source: Location) -> Format:
    if source.is_folder():
        if form := _format_of_folder(source):
            return form
    elif source.suffix == ".txt":
        return "voc" if is_voc_split_list(source) else "yolo"
    elif source.suffix == ".json":
        return "coco"
    elif source.suffix in (".csv", ".tsv"):
        return "openimages"
    elif source.suffix == ".xml" and is_cvat(source):
        return "cvat"
    raise SourceError(
        source,
        "cannot tell the format. Name a COCO .json, Open Images .csv or CVAT .xml file, a folder of "
        "VOC .xml or YOLO .txt files, or a split list; or set `format`.",
    )
