"""The stages that measure merges, for each kind of cost. Lambda and the user's rules reach none of them."""

from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from unidist.console import log
from unidist.data.labels import references
from unidist.data.table import Floats
from unidist.data.word_vectors import embed_names
from unidist.errors import InputError
from unidist.labelspace import Group
from unidist.labelspace.costs.distances import PairCost, distortion_cost, text_cost
from unidist.labelspace.costs.evidence import Evidence
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.graph import connected_sets
from unidist.labelspace.review.findings import Findings
from unidist.labelspace.solve.search import search
from unidist.models.tasks import LogitProducts
from unidist.pipeline.models import partitioned_model
from unidist.pipeline.predictions import prediction_stage
from unidist.pipeline.run import Run
from unidist.pipeline.sources import FileSource, Head, ModelSource, Source
from unidist.state.stage import array_bytes, checksum

if TYPE_CHECKING:
    from unidist.labelspace.costs.scorer import MergeScorer


def require_validation(run: Run) -> None:
    cost = run.config.unify.cost
    if cost != "text" and not run.splits("val"):
        raise InputError(f"datasets: the `{cost}` cost is measured on `val` splits, and there is none. Add them.")


def measure_merges(run: Run) -> Findings:
    config = run.config.unify
    require_validation(run)
    if config.cost == "map":
        return _precision_findings(source_of(run))
    cost = _text_cost(run) if config.cost == "text" else _distortion_cost(run)
    tried = search(run.labels, cost.pairs(run.labels, config.tau), cost, config.search_limit)
    return Findings(run.labels, config, tried, pair_costs=cost.pair_costs)


def evidence_of(source: Source) -> Evidence:
    run = source.run
    stage = run.stage("evidence", version=1, **source.inputs)
    if not stage.done:
        from unidist.labelspace.costs.screening import screen

        scorer = source.union
        log.info("Testing each of %d heads on every label's boxes.", len(source.labels))
        stage.finish(
            {
                "evidence.npz": array_bytes(
                    dict(
                        zip(
                            ("precision", "recall", "boxes"),
                            vars(screen(scorer, run.cost_mapper)).values(),
                            strict=True,
                        )
                    )
                )
            }
        )
    evidence = Evidence(*stage.read_arrays("evidence.npz").values())
    own_boxes = evidence.boxes[len(source.labels) - len(run.labels) :]  # In an expansion, classes come first.
    if unscored := [name for name, boxes in zip(references(run.labels), own_boxes, strict=True) if not boxes]:
        log.warning("These labels have no validation box, so nothing speaks for merging them: %s.", ", ".join(unscored))
    return evidence


def source_of(run: Run) -> Source:
    if not run.config.has_predictions:
        return ModelSource(run, run.labels, partitioned_model(run))
    position = {label: index for index, label in enumerate(run.labels)}
    heads = {own.name: Head(own.classes, [position[label] for label in own.labels]) for own in run.datasets}
    return FileSource(run, run.labels, heads)


@dataclass(frozen=True)
class _Costs:
    exhaustive: bool
    costs: list[tuple[Group, float]]
    merged: list[tuple[Group, list[float]]]


def _precision_findings(source: Source) -> Findings:
    run, config = source.run, source.run.config.unify
    evidence = evidence_of(source)
    pairs = evidence.pairs(run.labels, config.tau)

    @cache
    def scorer() -> "MergeScorer":
        return source.under_rule(connected_sets(pairs))

    stage = run.stage("costs", version=1, **source.rule_inputs, pairs=pairs, limit=config.search_limit)
    if not stage.done:
        from unidist.labelspace.costs.map_cost import MapCost

        log.info("Costing the groups that %d pairs with evidence connect.", len(pairs))
        cost = MapCost(scorer(), run.cost_mapper)
        tried = search(run.labels, pairs, cost, config.search_limit)
        costs = _Costs(tried.exhaustive, list(tried.costs.items()), list(cost.merged.items()))
        stage.finish({"costs.json": msgspec.json.encode(costs)})
    costs = msgspec.json.decode(stage.read("costs.json"), type=_Costs)
    findings = Findings(
        run.labels, config, CostTable(dict(costs.costs), costs.exhaustive), evidence, dict(costs.merged)
    )

    groups = sorted(findings.candidates.costs)
    if not groups or not config.bootstrap:
        return findings
    stage = run.stage("bootstrap", version=1, costs=stage.folder.name, tau=config.tau, resamples=config.bootstrap)
    if not stage.done:
        from unidist.labelspace.costs.bootstrap import resample_costs

        log.info("Testing %d candidates on %d resamples.", len(groups), config.bootstrap)
        resampled = resample_costs(scorer(), groups, pairs, config.tau, config.bootstrap, run.cost_mapper)
        stage.finish({"costs.npz": array_bytes({"costs": resampled})})
    return replace(findings, resampled=dict(zip(groups, stage.read_arrays("costs.npz")["costs"], strict=True)))


def _distortion_cost(run: Run) -> PairCost:
    if run.config.has_predictions:
        raise InputError("unify.cost: `distortion` needs logits, which result files lack. Use `map`.")
    model, task = partitioned_model(run), LogitProducts(run.config.unify.score_floor)
    products: Floats = np.zeros((len(run.labels),) * 2)
    count = 0
    for split in run.splits("val").values():
        stage = prediction_stage(run, model, split, task)
        for shard in map(stage.read_arrays, stage.files):
            products, count = products + shard["products"], count + int(shard["count"])
    if not count:
        raise InputError("unify.score_floor: the model scores nothing above it. Lower it, or train for longer.")
    return distortion_cost(products / count)


def _text_cost(run: Run) -> PairCost:
    names, file = [label.name for label in run.labels], run.config.unify.vectors
    assert file is not None
    stage = run.stage("embed", version=1, names=names, vectors=checksum(file.read()))
    if not stage.done:
        stage.finish({"vectors.npz": array_bytes({"vectors": embed_names(names, file)})})
    vectors = stage.read_arrays("vectors.npz")["vectors"]
    if unknown := [name for name, own in zip(references(run.labels), vectors, strict=True) if not own.any()]:
        log.warning("%s has no word of these names, so they match only themselves: %s.", file, ", ".join(unknown))
    return text_cost(names, vectors)
