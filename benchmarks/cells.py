"""Specialists against the partitioned and the unified model, on the blood cells, at equal steps for each data set:

python -m benchmarks.cells FOLDER OUTPUT

FOLDER is the one that configs/cells.yaml describes. Finished models in OUTPUT are not trained again.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from unidist.config import load_config
from unidist.pipeline.stages.check import load_data
from unidist.pipeline.stages.evaluation import evaluate_models
from unidist.pipeline.stages.training import partitioned_training
from unidist.pipeline.workspace import reading
from unidist.storage import locate

CONFIG = Path(__file__).parents[1] / "configs/cells.yaml"
SETS = ("bccd", "pbc", "raabin")
UNSEEN = "bcdd"
STEPS_EACH = 300  # The config's partitioned model has 900.
FEWEST_BOXES = 20


def run(output: Path, *overrides: str) -> dict:
    command = [sys.executable, "-m", "unidist", "run", CONFIG, f"output={output}", *overrides]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return json.loads((output / "metrics.json").read_text())


def partitioned_alone(output: Path, root: str) -> dict:
    """Evaluate the partitioned model by itself, since a run scores only its last model on unseen data sets."""
    config = load_config(locate(CONFIG), [root, f"output={output}"])
    with reading(config) as workspace:
        data = load_data(workspace, config)
        return evaluate_models(workspace, config, data, [partitioned_training(workspace, config, data).model]).metrics


def print_row(title: str, metrics: dict, model: str) -> None:
    """Print each test split's mean AP50, over the classes with enough boxes, as a row of a table."""
    scores = metrics["test"][model] | metrics["test"]["unseen"]
    means = []
    for name in (*SETS, UNSEEN):
        classes = scores[name]["classes"].values()
        means.append(np.mean([entry["AP50"] for entry in classes if entry["boxes"] >= FEWEST_BOXES]))
    print(f"| {title} |", *(f"{mean:.3f} |" for mean in means), flush=True)


def compare(folder: Path, output: Path) -> None:
    root = f"root={folder}"
    print("| model |", *(f"{name} |" for name in (*SETS, UNSEEN)))
    whole = run(output / "job", root)
    print_row("partitioned", partitioned_alone(output / "job", root), "partitioned")
    given = f"label_space={output / 'job/label_space.json'}"
    print_row("unified", run(output / "unified", root, given, f"train.unified_steps={3 * STEPS_EACH}"), "unified")
    for name in SETS:
        print_row(f"{name} only", run(output / name, root, f"only={name}", f"train.steps={STEPS_EACH}"), "unified")
    print_row("unified, on from the partitioned model", whole, "unified")


if __name__ == "__main__":
    compare(*(Path(argument).absolute() for argument in sys.argv[1:]))
