"""Whether one unified model beats what a user would do instead, with the same family and as many steps in all:

python -m benchmarks.pooling DATA FOLDER FAMILY SEED MODEL...

A MODEL is `unified`, `specialists`, `names`, `gaps` or `hidden`. All share the output FOLDER/FAMILY, with its stored
features and its resolution. Its label space is that of `benchmarks.detectors DATA FOLDER run FAMILY`, or else of
`unidist unify`. Finished trainings are not repeated.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.completion import hidden_labels, hiding, position_of, true_space, unify
from benchmarks.detectors import opened
from benchmarks.families import write_config
from unidist.config import Config
from unidist.data.labels import Label, references
from unidist.data.names import spelling_of
from unidist.labelspace.scored import ScoredSplit
from unidist.labelspace.space import LabelSpace, name_classes, read_label_space
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.completion import complete_data
from unidist.pipeline.stages.evaluation import score_source
from unidist.pipeline.stages.models import ModelStage, merged_model
from unidist.pipeline.stages.predictions import ModelDetections
from unidist.pipeline.stages.training import (
    Training,
    completed_training,
    partitioned_training,
    sole_training,
    unified_training,
)
from unidist.pipeline.workspace import Workspace
from unidist.scoring.scores import score


@dataclass(frozen=True)
class Comparison:
    data: Path
    family: str
    workspace: Workspace
    config: Config
    checked: CheckedData

    @property
    def steps(self) -> int:
        """Those of a run's two trainings."""
        return 2 * partitioned_training(self.workspace, self.config, self.checked).recipe.steps

    @cached_property
    def space(self) -> LabelSpace:
        return read_label_space(self.config.output / "label_space.json")

    def unified(self) -> None:
        """Train as `unidist run` does."""
        self._show("unified", dict.fromkeys(self._names, self._unified_training().finish()))

    def gaps(self) -> None:
        """Train the round of `complete.retrain`, and the same round without the model's boxes."""
        unified = self._unified_training()
        filled = complete_data(self.workspace, self.config, self.checked, self.space, unified.finish()).targets
        for title, targets in {"another round": {}, "another round, with the gaps filled": filled}.items():
            self._show(title, dict.fromkeys(self._names, completed_training(unified, targets).finish()))

    def specialists(self) -> None:
        """Each is a partitioned model that draws the images of only one data set. They share the steps evenly."""
        models = {}
        for name in self._names:
            sampling = {other: float(other == name) for other in self._names}
            config = with_training(self.config, sampling=sampling, steps=self.steps // len(self._names))
            models[name] = partitioned_training(self.workspace, config, self.checked).finish()
        self._show("a specialist for each set", models)

    def names(self) -> None:
        config = with_training(self.config, steps=self.steps, ignore_unlabelled=False)
        model = sole_training(self.workspace, config, self.checked, by_equal_names(self.checked.labels)).finish()
        self._show("equal names, gaps as background", dict.fromkeys(self._names, model))

    def hidden(self) -> None:
        """Hide labels that another data set has too, and score them in the test images of the set that hid them."""
        hidden = hidden_labels(self.data, self.family, self.config.train.seed)
        checked = hiding(self.checked, hidden)
        cases = {
            "the true label space": (true_space(self.data, self.family, checked.labels), True),
            "equal names, gaps as background": (by_equal_names(checked.labels), False),
        }
        for title, (space, ignores_gaps) in cases.items():
            config = with_training(self.config, ignore_unlabelled=ignores_gaps, seed=0)
            detector = ModelDetections(
                self.workspace, checked, sole_training(self.workspace, config, checked, space).finish()
            )
            class_of, aps = dict(zip(references(space.labels), space.class_ids(space.labels), strict=True)), []
            for dataset, partners in hidden.items():
                test = self.checked.splits("test")[dataset]
                found = detector.detect(test, detector.scored(test, [class_of[other] for other in partners.values()]))
                positions = np.array([position_of(name, test) for name in partners], np.int32)
                classes = score(test, replace(found, label=positions[found.label]))["classes"]
                aps += [classes[name]["AP50"] for name in partners if classes[name]["boxes"]]
            print(f"| {title} | {len(aps)} hidden classes | {np.mean(aps):.3f} |", flush=True)

    @property
    def _names(self) -> list[str]:
        return [dataset.name for dataset in self.checked.datasets]

    def _unified_training(self) -> Training:
        partitioned = partitioned_training(self.workspace, self.config, self.checked).finish()
        merged = merged_model(self.workspace, partitioned, self.space)
        return unified_training(self.workspace, self.config, self.checked, self.space, merged)

    def _show(self, title: str, models: dict[str, ModelStage]) -> None:
        """Print each data set's AP50. The truth is the same for all models, so a taxi counts as a car too."""
        for kind in ("val", "test"):
            aps = []
            for name, model in models.items():
                source = ModelDetections(self.workspace, self.checked, model)
                scored = ScoredSplit.of(self.checked.splits(kind)[name], self.space, model.space)
                scored = scored if model.space == self.space else with_children(scored)
                pools = any(len(classes) > 1 for classes in scored.classes)
                aps.append(score_source(self.workspace, source, scored, pools=pools)["AP50"])
            print(f"| {title} | {kind} |", *(f"{ap:.3f} |" for ap in (*aps, np.mean(aps))), flush=True)


def with_children(scored: ScoredSplit) -> ScoredSplit:
    """For a model that has not learnt the parents: let each label's classes answer for its ancestors too."""
    classes = [set(own) for own in scored.classes]
    for own, ancestors in zip(scored.classes, scored.truth.ancestors, strict=True):
        for ancestor in ancestors:
            classes[ancestor].update(own)
    return replace(scored, classes=[tuple(sorted(own)) for own in classes])


def with_training(config: Config, **settings: object) -> Config:
    return config.model_copy(update={"train": config.train.model_copy(update=settings)})


def by_equal_names(labels: Sequence[Label]) -> LabelSpace:
    groups: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        groups.setdefault(spelling_of(label.name), []).append(position)
    return LabelSpace(name_classes(list(map(tuple, groups.values())), labels))


if __name__ == "__main__":
    data, folder = (Path(argument).absolute() for argument in sys.argv[1:3])
    family, seed, *models = sys.argv[3:]
    file, output = write_config(data, family, folder), folder / family
    if not (output / "label_space.json").exists():
        unify(file, output)
    with opened(file, output) as (workspace, config, checked):
        config = with_training(config, seed=int(seed), validate_every=0)
        for model in models:
            compare: Callable[[], None] = getattr(Comparison(data, family, workspace, config, checked), model)
            compare()
