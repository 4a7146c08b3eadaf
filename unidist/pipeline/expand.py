"""`unidist expand` (Appendix B): add one data set to a finished run, whose classes keep their ids."""

from dataclasses import replace

import msgspec

from unidist.config import Config
from unidist.data.classes import Classes
from unidist.data.labels import Label
from unidist.errors import InputError
from unidist.labelspace import Group
from unidist.labelspace import space as space_file
from unidist.labelspace.formats.tables import LABELS, MERGE_COSTS, labels_bytes
from unidist.labelspace.graph import connected_sets
from unidist.labelspace.review import relations
from unidist.labelspace.solve.expansion import classes_as_labels, expanded_space, expansion_rules, pairs_to_try
from unidist.labelspace.space import LabelSpace, label_space_bytes, partitioned_space, read_label_space
from unidist.models import MODEL, MODEL_FILES
from unidist.parsing.csv_files import csv_bytes
from unidist.pipeline.costs import evidence_of
from unidist.pipeline.evaluation import evaluate
from unidist.pipeline.models import Model, Training, default_recipe, frozen_model, publish_model
from unidist.pipeline.report import write_report
from unidist.pipeline.run import Run, started
from unidist.pipeline.sources import FileSource, Head, ModelSource, Source, matched_on_masks
from unidist.storage import Location

MATCHES = "expansion.csv"


def expand(base: Location, config: Config, limit: float) -> LabelSpace:
    """The new data set is the one in `config` that the run in `base` lacks. `base` is only read."""
    if config.unify.cost != "map":
        raise InputError("unify.cost: `expand` matches by the `map` cost. Take the setting out.")
    if config.output.resolved() == base.resolved():
        raise InputError(f"{base}: the expanded run needs an output of its own. Add output=FOLDER.")
    space = read_label_space(base / space_file.FILE)
    new = {name: dataset for name, dataset in config.datasets.items() if name not in space.datasets}
    if len(new) != 1 or not all(dataset.val for dataset in new.values()):
        raise InputError(
            f"datasets: should hold exactly one data set that {base} lacks, with a `val` split; "
            f"the new ones are: {', '.join(new) or 'none'}."
        )
    config = config.model_copy(update={"datasets": new, "parents": config.parents_without(space.datasets)})
    with started(config, "expand", pictures=not config.has_predictions) as run:
        expansion_rules(config.unify, space, run.labels)  # These faults should not wait for training.
        matched_on_masks(run)
        if config.has_predictions:
            labels = classes_as_labels(space) + run.labels
            expanded = _match(FileSource(run, labels, _heads(run, space)), space, limit)
            write_report(run, expanded, [])
            return expanded
        return _expand_model(run, base, limit)


def _heads(run: Run, space: LabelSpace) -> dict[str, Head]:
    """A class's detections are those of all its members."""
    heads = {name: Head(Classes.of(own := space.labels_of(name)), space.class_ids(own)) for name in space.datasets}
    first = len(space.classes)
    return heads | {run.datasets[0].name: Head(run.datasets[0].classes, range(first, first + len(run.labels)))}


def _expand_model(run: Run, base: Location, limit: float) -> LabelSpace:
    recipe, folder = default_recipe(run), base / MODEL
    if not folder.is_folder():
        raise InputError(f"{folder}: this run has no model. Finish it, or give `predictions` for the new data set.")
    from unidist.models.cascade_rcnn.rows import append_rows, merge_rows
    from unidist.models.saved import load_model, save_model

    space = read_label_space(folder / space_file.FILE)
    frozen, architecture = frozen_model(run, base)
    recipe = replace(recipe, architecture=architecture, steps=run.config.train.unified_steps or recipe.steps)
    rows = Training(run, "rows", partitioned_space(run.labels), recipe, start=frozen, rows_only=True).finish()

    labels: list[Label] = classes_as_labels(space) + run.labels
    both = run.stage("appended", version=1, models=[frozen.digest, rows.stage.digest])
    if not both.done:
        save_model(append_rows(load_model(frozen.verified()), load_model(rows.stage.verified())), both.folder)
        both.commit(MODEL_FILES)
    expanded = _match(ModelSource(run, labels, Model(both, partitioned_space(labels))), space, limit)

    # A class that a label joins keeps its row, so the model's answers for the old classes stay as they were.
    kept = [
        *range(len(space.classes)),
        *(labels.index(own.members[0]) for own in expanded.classes[len(space.classes) :]),
    ]
    final = run.stage("unified", version=1, model=both.digest, rows=kept)
    if not final.done:
        save_model(merge_rows(load_model(both.verified()), [(row,) for row in kept]), final.folder)
        final.commit(MODEL_FILES)
    publish_model(run, Model(final, expanded))
    evaluate(run, [Model(final, expanded)])
    write_report(run, expanded, [rows, Model(final, expanded)])
    return expanded


def _match(source: Source, space: LabelSpace, limit: float) -> LabelSpace:
    run, labels = source.run, source.labels
    evidence = evidence_of(source)
    pairs = pairs_to_try(evidence, labels, run.config.unify.tau)
    stage = run.stage("matches", version=1, **source.rule_inputs, pairs=pairs)
    if not stage.done:
        from unidist.labelspace.costs.map_cost import MapCost

        cost = MapCost(source.under_rule(connected_sets(pairs)), run.cost_mapper)
        stage.finish({"costs.json": msgspec.json.encode(cost(pairs))})
    costs: dict[Group, float] = dict(zip(pairs, msgspec.json.decode(stage.read("costs.json")), strict=True))
    expanded = expanded_space(space, labels, costs, limit, expansion_rules(run.config.unify, space, run.labels))

    rows = (
        [labels[new].name, old, labels[old].name, cost, evidence.ap[new, new], evidence.ap[old, new]]
        for (old, new), cost in costs.items()
    )
    run.publish(MATCHES, csv_bytes(["label", "class_id", "class", "cost", "own_ap", "class_ap"], rows))
    run.publish(
        LABELS, labels_bytes([*(label for name in space.datasets for label in space.labels_of(name)), *run.labels])
    )
    run.publish(space_file.FILE, label_space_bytes(expanded), outdates=[MERGE_COSTS, relations.FILE])
    return expanded
