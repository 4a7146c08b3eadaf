"""Scoring models on the validation and test splits, and on data sets that they have not seen."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unidist.console import log
from unidist.data.table import Annotations
from unidist.labelspace import correspondence
from unidist.labelspace.correspondence import Correspondence, correspond, correspondences_bytes
from unidist.labelspace.space import LabelSpace
from unidist.models.tasks import SCORED_FLOOR, SCORED_PER_IMAGE, Detect
from unidist.parsing.json_files import json_bytes
from unidist.pipeline.models import Model
from unidist.pipeline.predictions import prediction_stage, read_detections, read_masks
from unidist.pipeline.run import Run
from unidist.report import metrics
from unidist.state.stage import Stage


def evaluate(run: Run, models: Sequence[Model]) -> None:
    """On each data set a model is asked only for the classes that the set labels. The last one meets unseen sets."""
    log.info("Evaluating: %s.", ", ".join(model.stage.name for model in models))
    scores: dict[str, dict[str, dict[str, object]]] = {"val": {}, "test": {}}
    for model in models:
        for split, by_model in scores.items():
            by_model[model.stage.name] = {
                name: _scores(run, model, own, [(index,) for index in model.space.class_ids(own.labels)])
                for name, own in run.splits(split).items()
            }

    found = find_correspondences(run, models[-1].space)
    matching = "vectors" if run.config.unify.vectors else "names"
    if found and matching == "names":
        log.info(
            "There are no word vectors (unify.vectors), so unseen labels are matched by name, then by containment."
        )
    for dataset in run.unseen:
        classes = [own.classes for own in found[dataset.name]]
        for guess in (own for own in found[dataset.name] if own.how == "containment"):
            names = ", ".join(models[-1].space.classes[index].name for index in guess.classes)
            log.info("By containment, %s:%s is scored as %s.", dataset.name, guess.label.name, names)
        if unmatched := [own.label.name for own in found[dataset.name] if own.how == "none"]:
            log.warning(
                "No class stands for %s, so AP is 0 there. Set unseen.%s.matches.", ", ".join(unmatched), dataset.name
            )
        for split, own in dataset.splits.items():
            if split in scores:
                entry = _scores(run, models[-1], own, classes) | {"matching": matching}
                scores[split].setdefault("unseen", {})[dataset.name] = entry
    if found:
        everything = [own for dataset in found.values() for own in dataset]
        run.publish(correspondence.FILE, correspondences_bytes(everything, models[-1].space))
    else:
        run.withdraw([correspondence.FILE])
    run.publish(metrics.FILE, metrics.metrics_bytes(scores["val"], scores["test"]))


def find_correspondences(run: Run, space: LabelSpace) -> dict[str, list[Correspondence]]:
    config = run.config
    return {
        own.name: correspond(own.labels, space, config.unify.vectors, config.unseen[own.name].matches)
        for own in run.unseen
    }


def scored_detections(run: Run, model: Model, split: Annotations, columns: list[int]) -> Stage:
    task = Detect(columns, SCORED_FLOOR, SCORED_PER_IMAGE, model.has_masks and split.has_masks)
    return prediction_stage(run, model, split, task)


def _scores(run: Run, model: Model, split: Annotations, classes: Sequence[Sequence[int]]) -> dict[str, object]:
    """`classes` holds the model's classes that stand for each label."""
    columns = list(dict.fromkeys(index for own in classes for index in own))
    masks, detections = model.has_masks and split.has_masks, scored_detections(run, model, split, columns)
    position = {index: column for column, index in enumerate(columns)}
    places = [[position[index] for index in own] for own in classes]
    stage = run.stage(
        "score",
        version=2,
        detections=detections.digest,
        truth=[split.scoring_digest(), masks and split.masks_digest()],
        places=places,
    )
    if not stage.done:
        from unidist.scoring.expected import expected_scores
        from unidist.scoring.scores import warn_of_crowding

        warn_of_crowding(split, SCORED_PER_IMAGE)
        found = read_detections(detections)
        scores = expected_scores(split, found, places)
        if masks:  # Without their boxes, so that the masks' own areas decide their sizes.
            unboxed = replace(found, xywh=np.full_like(found.xywh, np.nan))
            scores["masks"] = expected_scores(split, unboxed, places, read_masks(detections))
        stage.finish({"scores.json": json_bytes(scores)})
    return json.loads(stage.read("scores.json"))
