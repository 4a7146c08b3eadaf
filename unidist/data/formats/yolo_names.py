"""Where a YOLO data set keeps its class names."""

import re

from unidist.data.checks.problems import Problems
from unidist.data.formats.common import SplitSource
from unidist.errors import InputError, SourceError
from unidist.parsing.text import parse_yaml, read_lines, read_start, read_text
from unidist.storage import Location

NAME_FILES = ("data.yaml", "obj.names", "classes.txt")  # in order of authority


def find_names(request: SplitSource, label_folder: Location, problems: Problems) -> tuple[str, ...] | None:
    """Return the config's class names, or those of a file in the label folder, the two above, or beside `labels`."""
    above_labels = label_folder.path.rpartition("/labels/")[0] or label_folder.path
    folders = (label_folder, label_folder.parent, label_folder.parent.parent, label_folder / above_labels)
    chosen = request.config.names or None
    authority = "the config"
    for name in NAME_FILES:
        file = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if file is None:
            continue
        if file.suffix == ".yaml" and re.search(r"^kpt_shape:", read_start(file, file.stamp().size), re.MULTILINE):
            raise SourceError(file, "this set has keypoints, which would be read as polygons. Export its boxes alone.")
        try:
            names = _from_yaml(file) if file.suffix == ".yaml" else _from_list(file)
        except InputError:
            if chosen is None:
                raise
            continue
        if not names:
            continue
        if chosen is None:
            chosen = names
            authority = file.name
        elif names != chosen:
            differences = [
                f"'{other}' for '{used}'" for other, used in zip(names, chosen, strict=False) if other != used
            ]
            difference = ", ".join(differences[:3]) or f"{len(names)} names for {len(chosen)}"
            problems.warn("names-disagree", file, None, f"has {difference}; the names in {authority} are used.")
    return chosen


def _from_list(file: Location) -> tuple[str, ...]:
    lines = read_lines(file)
    for expected, (number, _) in enumerate(lines, start=1):
        if number != expected:
            raise SourceError(file, "a blank line leaves the later ids unclear. Take it out.", f"line {expected}")
    return tuple(name for _, name in lines)


def _from_yaml(file: Location) -> tuple[str, ...]:
    content = parse_yaml(read_text(file), file)
    names = content.get("names") if isinstance(content, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise SourceError(file, "`names` should list the classes, or number them from 0 without gaps.")
    return tuple(names)
