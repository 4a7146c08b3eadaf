"""The stages that measure merges, for each kind of cost. Lambda and the user's rules reach none of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import msgspec
import numpy as np

from unidist.console import log
from unidist.data.labels import Label, references
from unidist.data.table import Floats
from unidist.data.word_vectors import embed_names
from unidist.errors import InputError
from unidist.labelspace import Group
from unidist.labelspace.costs.distances import PairCost, distortion_cost, text_cost
from unidist.labelspace.costs.evidence import Evidence
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.graph import connected_sets
from unidist.labelspace.review.findings import ApFindings, DistanceFindings, Findings
from unidist.labelspace.settings import UnifyConfig
from unidist.labelspace.solve.expansion import pairs_to_try
from unidist.labelspace.solve.search import search
from unidist.models.tasks import LogitProducts
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.detections import DetectionSource
from unidist.pipeline.stages.models import ModelStage
from unidist.pipeline.stages.predictions import predict_split
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import array_bytes, checksum
from unidist.training.settings import PRETRAINED


@dataclass(frozen=True)
class _StoredCosts:
    exhaustive: bool
    costs: list[tuple[Group, float]]
    merged: list[tuple[Group, list[float]]]  # each member's AP


def measure_ap_costs(
    workspace: Workspace, source: DetectionSource, config: UnifyConfig, fixed_classes: int = 0
) -> ApFindings:
    """Measure the `map` cost. The source's first `fixed_classes` labels are an earlier run's, and have no boxes."""
    labels = source.labels
    evidence = _evidence(workspace, source, fixed_classes)
    pairs = pairs_to_try(evidence, labels, config.tau) if fixed_classes else evidence.pairs(labels, config.tau)
    scorer = cache(partial(source.scorer_for, connected_sets(pairs)))

    stage = workspace.stage("costs", version=1, **source.inputs_with_rule, pairs=pairs, limit=config.search_limit)
    if not stage.done:
        from unidist.labelspace.costs.map_cost import MapCost

        log.info("Costing the groups that %d pairs with evidence connect.", len(pairs))
        cost = MapCost(scorer(), workspace.cost_mapper)
        tried = search(labels, pairs, cost, config.search_limit)
        stored = _StoredCosts(tried.exhaustive, list(tried.costs.items()), list(cost.merged.items()))
        stage.finish({"costs.json": msgspec.json.encode(stored)})
    stored = msgspec.json.decode(stage.read("costs.json"), type=_StoredCosts)
    tried = CostTable(dict(stored.costs), stored.exhaustive)
    findings = ApFindings(labels, config, tried, evidence, dict(stored.merged))

    groups = sorted(findings.candidates.costs)
    if not groups or not config.bootstrap:
        return findings
    stage = workspace.stage("bootstrap", version=1, costs=stage.folder.name, tau=config.tau, resamples=config.bootstrap)
    if not stage.done:
        from unidist.labelspace.costs.bootstrap import resample_costs

        log.info("Testing %d candidates on %d resamples.", len(groups), config.bootstrap)
        resampled = resample_costs(scorer(), groups, pairs, config.tau, config.bootstrap, workspace.cost_mapper)
        stage.finish({"costs.npz": array_bytes({"costs": resampled})})
    return replace(findings, resampled=dict(zip(groups, stage.read_arrays("costs.npz")["costs"], strict=True)))


def measure_distortion(workspace: Workspace, data: CheckedData, model: ModelStage, config: UnifyConfig) -> Findings:
    """Measure how much each merge would change the partitioned model's logits."""
    products: Floats = np.zeros((len(data.labels), len(data.labels)))
    count = 0
    for split in data.splits("val").values():
        for shard in predict_split(workspace, data, model, split, LogitProducts(config.score_floor)).read_shards():
            products = products + shard["products"]
            count += int(shard["count"])
    if not count:
        raise InputError("unify.score_floor: the model scores nothing above it. Lower it, or train for longer.")
    return _search_pair_costs(data.labels, distortion_cost(products / count), config)


def measure_name_distances(workspace: Workspace, labels: Sequence[Label], config: UnifyConfig) -> Findings:
    """Measure the distances between the word vectors of the labels' names."""
    names, file = [label.name for label in labels], config.vectors
    assert file is not None
    stage = workspace.stage("embed", version=2, names=names, vectors=checksum(file.read()))
    if not stage.done:
        stage.finish({"vectors.npz": array_bytes({"vectors": embed_names(names, file)})})
    vectors = stage.read_arrays("vectors.npz")["vectors"]
    if unknown := [name for name, vector in zip(references(labels), vectors, strict=True) if not vector.any()]:
        log.warning("%s lacks a word of these names, so they match only themselves: %s.", file, ", ".join(unknown))
    return _search_pair_costs(labels, text_cost(names, vectors), config)


def _search_pair_costs(labels: Sequence[Label], cost: PairCost, config: UnifyConfig) -> Findings:
    tried = search(labels, cost.pairs(labels, config.tau), cost, config.search_limit)
    return DistanceFindings(labels, config, tried, cost.pair_costs)


def _evidence(workspace: Workspace, source: DetectionSource, fixed_classes: int) -> Evidence:
    stage = workspace.stage("evidence", version=2, **source.inputs)
    if not stage.done:
        from unidist.labelspace.costs.screening import screen

        scorer = source.union_scorer
        log.info("Testing each of %d heads on every label's boxes.", len(source.labels))
        stage.finish({"evidence.npz": array_bytes(vars(screen(scorer, workspace.cost_mapper)))})
    evidence = Evidence(**stage.read_arrays("evidence.npz"))
    counts = list(zip(source.labels, references(source.labels), evidence.boxes, strict=True))[fixed_classes:]
    if unscored := [name for label, name, boxes in counts if not boxes and label.dataset != PRETRAINED]:
        log.warning("These labels have no validation box, so nothing speaks for merging them: %s.", ", ".join(unscored))
    return evidence
