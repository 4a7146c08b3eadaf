"""The ablations of the paper's Tables 8 and 9, on generated data, over three seeds:

python -m benchmarks.ablations FOLDER

Three data sets of very different sizes label different things in the same kind of scene. `large` has a long tail.
`tree` has a hierarchy: half of its apples and pears are labelled only as fruit.
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np

from unidist.config import load_config
from unidist.demo.scenes import SIDE, draw_scene
from unidist.distributed.cluster import Cluster
from unidist.parallel import local_cpus
from unidist.pipeline.stages.check import load_data
from unidist.pipeline.stages.evaluation import evaluate_models
from unidist.pipeline.stages.training import partitioned_training
from unidist.pipeline.workspace import Workspace
from unidist.storage import locate

SEEDS, STEPS, VALIDATION_IMAGES = 3, 500, 80
SETS = {  # training images, classes, and how often each of the demo's five things is drawn
    "small": (60, ["apple", "crate"], None),
    "large": (1500, ["pear", "crate", "hazelnut", "steel nut"], [0.1, 0.3, 0.585, 0.01, 0.005]),
    "tree": (400, ["fruit", "apple", "pear"], None),
}
VARIANTS = {
    "the whole recipe": [],
    "no hierarchy loss": ["train.hierarchy_loss=false"],
    "that, and loss on unlabelled classes": ["train.hierarchy_loss=false", "train.ignore_unlabelled=false"],
    "data sets by size": ["train.sampling=size"],
    "no class-aware sampling": ["datasets.large.class_aware=false"],
    "neither": ["train.sampling=size", "datasets.large.class_aware=false"],
}


class OneProcess(Cluster):
    """Works in this process, since eighteen small runs would spend much of their time on starting Ray."""

    def train(self, loop, job, *_, **__):
        loop(job, "cpu", lambda *_: None)

    def actors(self, *_, **__):
        return lambda function, shared, items: (function(shared, item) for item in items)


def write_split(folder: Path, name: str, split: str) -> dict:
    """Write a split, and return its settings. Validation has neither the long tail nor the coarse labels."""
    count, classes, shares = SETS[name]
    random = np.random.default_rng([list(SETS).index(name), split == "val"])
    is_train = split == "train"
    folder = folder / name / split
    images, boxes = [], []
    folder.mkdir(parents=True, exist_ok=True)
    for image in range(count if is_train else VALIDATION_IMAGES):
        scene = draw_scene("grass", random, shares if is_train else None)
        scene.image.save(folder / f"{image}.png")
        images.append({"id": image, "file_name": f"{image}.png", "width": SIDE, "height": SIDE})
        for kind, xywh in scene.things:
            if kind not in classes:
                continue
            label = "fruit" if name == "tree" and is_train and random.random() < 0.5 else kind
            boxes.append({"id": len(boxes), "image_id": image, "category_id": classes.index(label), "bbox": xywh})
    categories = [{"id": position, "name": label} for position, label in enumerate(classes)]
    (folder / "boxes.json").write_text(json.dumps({"images": images, "categories": categories, "annotations": boxes}))
    return {"annotations": str(folder / "boxes.json")}


def write_config(folder: Path) -> Path:
    datasets = {name: {split: write_split(folder, name, split) for split in ("train", "val")} for name in SETS}
    datasets["large"]["class_aware"] = True
    train = {"preset": "tiny", "steps": STEPS, "workers": 1, "gpu": False}
    parents = {"tree:apple": "tree:fruit", "tree:pear": "tree:fruit"}
    (folder / "config.yaml").write_text(json.dumps({"datasets": datasets, "parents": parents, "train": train}))
    return folder / "config.yaml"


def measure_aps(config_file: Path, variant: str, seed: int) -> list[float]:
    """Train the partitioned model, and return its AP on each data set, and their mean."""
    import torch

    torch.set_num_threads(1)
    output = config_file.parent / "runs" / f"{variant}, {seed}"
    overrides = [f"output={output}", f"train.seed={seed}", *VARIANTS[variant]]
    config = load_config(locate(config_file), overrides)
    workspace = Workspace(config.output, OneProcess(), gpu=False, workers=1)
    data = load_data(workspace, config, images=True)
    model = partitioned_training(workspace, config, data).finish()
    metrics = evaluate_models(workspace, config, data, [model]).metrics
    found = [scores["AP"] for scores in metrics["partitioned"].values()]
    return [*found, float(np.mean(found))]


def compare(folder: Path) -> None:
    config = write_config(folder)
    with ProcessPoolExecutor(local_cpus()) as pool:
        runs = [pool.submit(measure_aps, config, *case) for case in product(VARIANTS, range(SEEDS))]
        table = 100 * np.reshape([run.result() for run in runs], (len(VARIANTS), SEEDS, -1))
    print("| variant |", *(f"{name} |" for name in (*SETS, "mean")))
    for variant, by_seed in zip(VARIANTS, table, strict=True):
        cells = zip(by_seed.mean(axis=0), by_seed.std(axis=0, ddof=1), strict=True)
        print(f"| {variant} |", *(f"{mean:.1f} ± {deviation:.1f} |" for mean, deviation in cells))


if __name__ == "__main__":
    compare(Path(sys.argv[1]).absolute())
