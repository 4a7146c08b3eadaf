"""An outside trainer on our export, beside unidist, for the same CPU time. Run it in the environment of `make outside`:

python -m benchmarks.outside DATA FOLDER FAMILY  # test AP at several times, into docs/tables/outside.csv
python -m benchmarks.outside plot                # docs/figures/outside.png, from that table

Run `benchmarks.detectors DATA FOLDER run FAMILY` first, on two cores: the outsider gets as many minutes as that took.
It is given the true label space, and is scored as unidist is: on each data set's own images and labels.
"""

import csv
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import yolo
from benchmarks.detectors import UNIDIST, opened
from benchmarks.families import write_config
from benchmarks.timing import measure
from unidist.data.labels import references
from unidist.data.table import Annotations
from unidist.labelspace.space import read_label_space
from unidist.storage import locate

DOCS = Path(__file__).parent.parent / "docs"
TABLE = DOCS / "tables/outside.csv"
COLUMNS = ("trainer", "cpu_minutes", "dataset", "AP50", "AP")
OUTSIDER = "YOLO11 on ResNet-18"
CORES = 2
SHARES_OF_TIME = (1 / 8, 1 / 4, 1 / 2, 1)
SIZE = 448  # pixels


def train(data: Path, folder: Path, family: str) -> None:
    """One training, whose rate falls over the whole time. The earlier points are its averaged weights on the way."""
    import torch

    rows = list(our_rows(write_config(data, family, folder), folder / family))
    *waiting, total = (round(share * rows[-1]["cpu_minutes"], 1) for share in SHARES_OF_TIME)
    files = {minutes: folder / f"{family}-yolo-{minutes}.pt" for minutes in (*waiting, total)}
    (export, splits), start = exported(data, folder, family), time.process_time()

    def keep(model: Any) -> None:
        if waiting and time.process_time() - start >= 60 * waiting[0]:
            torch.save(model, files[waiting.pop(0)])

    if not files[total].exists():
        torch.save(yolo.train(export, SIZE, after_step=keep, time=total / 60), files[total])
    for minutes, file in files.items():
        for dataset, aps in scores(torch.load(file, weights_only=False), export, splits, SIZE).items():
            rows.append(dict(zip(COLUMNS, (OUTSIDER, minutes, dataset, *np.round(aps, 3)), strict=True)))
            print(*rows[-1].values(), flush=True)
    with TABLE.open("w", newline="") as file:
        table = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        table.writeheader()
        table.writerows(rows)


def our_rows(config: Path, output: Path) -> Iterator[dict[str, Any]]:
    """Yield the scores of a run's two models. It began when its config was written, and idle cores count too."""
    scores = json.loads((output / "metrics.json").read_text())["test"]
    for model, files in {"partitioned": "stages/partitioned/*/manifest.json", "unified": "report.html"}.items():
        seconds = min(file.stat().st_mtime for file in output.glob(files)) - config.stat().st_mtime
        for dataset, aps in scores[model].items():
            row = "unidist", round(CORES * seconds / 60, 1), dataset, round(aps["AP50"], 3), round(aps["AP"], 3)
            yield dict(zip(COLUMNS, row, strict=True))


def plot() -> None:
    import matplotlib.pyplot as plt

    points: dict[str, dict[float, list[dict[str, Any]]]] = {}
    for row in read_table():
        points.setdefault(row["trainer"], {}).setdefault(float(row["cpu_minutes"]), []).append(row)
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for panel, metric in zip(panels, ("AP50", "AP"), strict=True):
        for trainer, by_time in sorted(points.items(), reverse=True):
            minutes = sorted(by_time)
            means = [np.mean([float(row[metric]) for row in by_time[each]]) for each in minutes]
            panel.plot(minutes, means, "o-", label=trainer)
            panel.annotate(f"{means[-1]:.2f}", (minutes[-1], means[-1]), (6, -3), textcoords="offset points")
        panel.margins(0.12)
        panel.set(xlabel="CPU minutes", ylabel=f"mean test {metric}", xlim=0, ylim=0)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.3)
    panels[0].legend(frameon=False, loc="lower right")
    figure.suptitle("Three data sets of hard hats, each scored on its own labels")
    figure.savefig(DOCS / "figures/outside.png", dpi=130)


def exported(data: Path, folder: Path, family: str) -> tuple[Path, dict[str, Annotations]]:
    """Return the export under the family's true label space, and each data set's test split as unidist scores it."""
    config, export = write_config(data, family, folder), folder / f"{family}-export"
    with opened(config, folder / family) as (_, _, checked):
        labels, splits = references(checked.labels), checked.splits("test")
    if not export.exists():
        groups = json.loads((data / family / "answers.json").read_text())["same"]
        classes = {name: name for name in labels} | {name: group[0] for group in groups for name in group}
        table = folder / f"{family}-classes.csv"
        with table.open("w", newline="") as file:
            rows = [(*name.split(":"), unified.replace(":", " ")) for name, unified in classes.items()]
            csv.writer(file).writerows([("dataset", "label", "class"), *rows])
        measure(*UNIDIST, "export", config, f"output={folder / family}", f"label_space={table}", "--output", export)
    return export, splits


def scores(model: Any, export: Path, splits: dict[str, Annotations], size: int) -> dict[str, tuple[float, float]]:
    """Return each data set's AP50 and AP."""
    from unidist.scoring.scores import score

    space, aps = read_label_space(locate(export) / "label_space.json"), {}
    for dataset, split in splits.items():
        found = score(split, yolo.detect(model, split, space.class_ids(split.labels), size))
        aps[dataset] = found["AP50"], found["AP"]
    return aps


def read_table() -> list[dict[str, Any]]:
    return list(csv.DictReader(TABLE.read_text().splitlines()))


if __name__ == "__main__":
    os.environ.update(yolo.PRIVATE)
    if sys.argv[1] == "plot":
        plot()
    else:
        data, folder = (Path(argument).absolute() for argument in sys.argv[1:3])
        folder.mkdir(parents=True, exist_ok=True)
        train(data, folder, sys.argv[3])
