"""`unidist init`: a first config, from data sets' folders."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence

import yaml

from unidist.config import FORMAT
from unidist.console import log
from unidist.data.dataset import ReadOptions, read_datasets
from unidist.data.formats.discovery import FoundSplit, find_splits
from unidist.data.settings import DataConfig, SplitConfig
from unidist.errors import InputError
from unidist.models.choice import ModelChoice, choose_model, has_gpu
from unidist.storage import Location

HOLDOUTS = {"val": 0.2, "test": 0.1}
FEWEST_FOR_TEST = 50  # training images; a score on under five test images says nothing
_ENDING = """
# Everything else has a default that suits the data and the hardware. For example:
# unify: {lambda: 0.1}
"""


def write_config(folders: Sequence[Location], file: Location) -> str:
    """Write a config for the data sets in these folders, and return its text."""
    if file.is_file() or file.is_folder():
        raise InputError(f"{file}: this exists already. Name a new file with --output.")
    found: dict[str, DataConfig] = {}
    for folder in dict.fromkeys(folders):
        found[new_name(folder.name, found)] = with_holdouts(find_splits(folder), folder)
    datasets = {name: _dataset_settings(dataset, file.parent) for name, dataset in found.items()}
    settings = {"format": FORMAT, "datasets": datasets}
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None, width=1000)
    text += _train_section(found) + _ENDING
    file.write(text.encode())
    return text


def with_holdouts(given: Mapping[str, FoundSplit], source: Location | str) -> DataConfig:
    """Return a data set's splits, with a holdout for each that it lacks. `source` stands for it in messages."""
    found = dict(given)
    if "train" not in found:
        other = next(iter(found))
        log.warning("%s has no training split, so its %s split is trained on.", source, other)
        found["train"] = found.pop(other)
    splits = {name: SplitConfig(holdout=share) for name, share in HOLDOUTS.items()}
    if "test" not in found and found["train"].images < FEWEST_FOR_TEST:
        log.info("%s has under %d training images, too few to spare some for a test split.", source, FEWEST_FOR_TEST)
        del splits["test"]
    return DataConfig.model_validate(splits | {name: split.config for name, split in found.items()})


def _dataset_settings(dataset: DataConfig, start: Location) -> dict[str, object]:
    return {name: _split_settings(split, start) for name, split in dataset.splits.items()}


def _train_section(datasets: Mapping[str, DataConfig]) -> str:
    reason, lines = suggest_model(datasets)
    return f"\n# {reason}\ntrain:\n" + "".join(f"  {line}\n" for line in lines)


def suggest_model(datasets: Mapping[str, DataConfig]) -> ModelChoice:
    """Choose a model by the labels and boxes. Data sets that cannot be read are left for `unidist check` to report."""
    # Validation splits are the quicker to read.
    samples = {
        name: DataConfig(
            val=config.train if "val" in config.holdouts else config.val or config.train, names=config.names
        )
        for name, config in datasets.items()
    }
    found, _ = read_datasets(samples, ReadOptions(images="needed" if has_gpu() else "none"))
    return choose_model([split for dataset in found for split in dataset.splits.values()])


def _split_settings(split: SplitConfig, start: Location) -> object:
    if split.parts:
        return [_split_settings(part, start) for part in split.parts]
    paths = {"annotations": split.annotations, "images": split.images}
    addresses = {key: _address(location, start) for key, location in paths.items() if location}
    return addresses | split.model_dump(include={"format", "subset", "holdout"}, exclude_none=True)


def _address(location: Location, start: Location) -> str:
    """Return a relative path where both lie in one folder or bucket, so that they can move together."""
    is_same_store = location / "/" == start / "/"
    if is_same_store and posixpath.commonpath([location.path, start.path]) in (start.path, start.parent.path):
        return posixpath.relpath(location.path, start.path)
    return str(location)


def new_name(wanted: str, taken: Collection[str]) -> str:
    """Return a name that a config takes for a data set, and that is not `taken`."""
    base = re.sub(r"[^\w.+-]+", "_", wanted).lstrip(".+-") or "data"
    names = (base, *(f"{base}_{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)
