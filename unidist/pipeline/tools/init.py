"""`unidist init`: a first config, from data sets' folders."""

import posixpath
import re
from collections.abc import Sequence

import yaml

from unidist.config import FORMAT
from unidist.console import log
from unidist.data.formats.discovery import find_splits
from unidist.data.settings import SplitConfig
from unidist.errors import InputError
from unidist.storage import Location

HOLDOUT = 0.2
_ENDING = """
# Everything else has a default that suits the data and the hardware. For example:
# train: {steps: 5000, backbone: resnet50}
# unify: {lambda: 0.1}
"""


def write_config(folders: Sequence[Location], file: Location) -> str:
    """Write a config for the data sets in these folders, and return its text."""
    if file.is_file() or file.is_folder():
        raise InputError(f"{file}: this exists already. Name a new file with --output.")
    datasets: dict[str, object] = {}
    for folder in dict.fromkeys(folders):
        splits = {name: _split_settings(split, file.parent) for name, split in find_splits(folder).items()}
        if "train" not in splits:
            other = next(iter(splits))
            log.warning("%s has no training split, so its %s split is trained on.", folder, other)
            splits = {"train": splits.pop(other), **splits}
        datasets[_new_name(folder, datasets)] = {"train": splits["train"], "val": {"holdout": HOLDOUT}} | splits
    settings = {"format": FORMAT, "datasets": datasets}
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None, width=1000) + _ENDING
    file.write(text.encode())
    return text


def _split_settings(split: SplitConfig, start: Location) -> dict[str, object]:
    paths = {"annotations": split.annotations, "images": split.images}
    return {key: _address(location, start) for key, location in paths.items() if location}


def _address(location: Location, start: Location) -> str:
    """Return a relative path where both lie in one folder or bucket, so that they can move together."""
    is_same_store = location / "/" == start / "/"
    if is_same_store and posixpath.commonpath([location.path, start.path]) in (start.path, start.parent.path):
        return posixpath.relpath(location.path, start.path)
    return str(location)


def _new_name(folder: Location, taken: dict[str, object]) -> str:
    base = re.sub(r"[^\w.+-]+", "_", folder.name).lstrip(".+-") or "data"
    names = (base, *(f"{base}_{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)
