import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support import class_members, coco, write


@dataclass
class Farm:
    """Data sets with result files, and the commands that work on them."""

    folder: Path
    cli: object

    @property
    def config(self):
        return self.folder / "config.yaml"

    @property
    def output(self):
        return self.folder / "out"

    def write(self, truths, results):
        """`results` is indexed by (head, data set)."""
        datasets = {}
        for name, truth in truths.items():
            files = {head: write(self.folder / f"{head}_on_{name}.json", results[head, name]).name for head in truths}
            datasets[name] = {
                "val": {"annotations": write(self.folder / f"{name}.json", truth).name},
                "predictions": files,
            }
        write(self.config, {"output": "out", "datasets": datasets})

    def plant(self, sets, present=None, images=30):
        """`sets` gives, for each data set, the kinds of object that each label covers, one letter a kind.

        An image has one object of each kind that is `present` in its data set: by default, of all kinds.
        Every head finds the objects of its kinds, and nothing else.
        """
        random = np.random.default_rng(0)
        kinds = sorted({kind for labels in sets.values() for covered in labels.values() for kind in covered})

        def boxes(labels, dataset):
            return [
                (image, category, (20 * kinds.index(kind), 0, 10, 10))
                for image in range(1, images + 1)
                for category, covered in enumerate(labels.values(), start=1)
                for kind in covered
                if kind in (present or {}).get(dataset, kinds)
            ]

        truths = {name: coco(list(labels), boxes(labels, name), images, size=600) for name, labels in sets.items()}
        results = {
            (head, name): [
                {"image_id": image, "category_id": category, "bbox": box, "score": random.uniform(0.5, 1)}
                for image, category, box in boxes(sets[head], name)
            ]
            for head in sets
            for name in sets
        }
        self.write(truths, results)
        return truths, results

    def unify(self, *overrides):
        """Return the merged classes, each as its members in one string."""
        outcome = self.cli("unify", self.config, *overrides)
        assert outcome.code == 0, outcome.err
        self.warnings = outcome.err
        return sorted(
            " ".join(sorted(members)) for members in class_members(self.output / "label_space.json") if len(members) > 1
        )

    def refusal(self, *overrides):
        outcome = self.cli("unify", self.config, *overrides)
        assert outcome.code == 2
        return outcome.err

    def table(self, name):
        with (self.output / name).open() as file:
            return list(csv.DictReader(file))


@pytest.fixture
def farm(tmp_path, cli):
    return Farm(tmp_path, cli)


@pytest.fixture
def pets(farm):
    """Cats in three data sets, dogs in two, and a fox."""
    farm.plant({"a": {"cat": "c", "dog": "d"}, "b": {"hound": "d", "kitty": "c"}, "c": {"puss": "c", "fox": "f"}})
    return farm
