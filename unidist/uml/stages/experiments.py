"""The paper's experiments, a fold at a time on Ray actors."""

import msgspec
import numpy as np

from unidist.console import log, track
from unidist.distributed.cluster import Cluster
from unidist.errors import InputError
from unidist.parsing.json_files import json_bytes
from unidist.pipeline.job import sweeping
from unidist.state.stage import Stage, publish
from unidist.uml.config import SweepConfig
from unidist.uml.experiments import FILE, FOLDER, FORMAT, Material, Measurement, Plan, Results, measure
from unidist.uml.methods import METHODS, grid
from unidist.uml.report.plots import experiment_plots
from unidist.uml.stages.examples import gather, has_web, in_known_classes, require_learnable


def run_experiments(config: SweepConfig) -> Results:
    with sweeping(config, "uml experiments") as cluster:
        material = gather_material(config, cluster)
        if config.search.method != "grid":
            log.warning("The experiments try the whole grid, whatever `search.method` says.")
        inputs = {
            "examples": [material.examples.digest(), material.web and material.web.digest()],
            "splits": [material.web_per_class, material.held_out],
            "preparation": [config.features.normalise, config.features.dimensions],
            "search": [
                config.search.neighbours,
                config.search.identity_shares,
                [grid(method, config.search) for method in METHODS],
            ],
        }
        stages = {
            plan: Stage(config.output, "fold", version=1, plan=plan, **inputs) for plan in _plans(material, config)
        }
        missing = [plan for plan, stage in stages.items() if not stage.done]
        if missing:
            mapper = cluster.actors(min(cluster.workers(config.workers, gpu=False), len(missing)))
            with track("Running experiments", len(missing)) as tracker:
                for plan, measurements in zip(missing, mapper(measure, material, missing), strict=True):
                    stages[plan].finish({"measurements.json": json_bytes(measurements)})
                    tracker.advance()

        folds = (
            msgspec.json.decode(stage.read("measurements.json"), type=list[Measurement]) for stage in stages.values()
        )
        results = Results(FORMAT, [measurement for fold in folds for measurement in fold])
        publish(config.output / FOLDER / FILE, json_bytes(results))
        for name, data in experiment_plots(results).items():
            publish(config.output / FOLDER / name, data)
    return results


def gather_material(config: SweepConfig, cluster: Cluster) -> Material:
    if not has_web(config):
        log.warning("There are no web images, so selection on them is left out.")
    sources = gather(config, cluster, needs_web=has_web(config))
    examples, web = sources.examples, sources.web
    domains = np.unique(examples.domains).tolist()
    if len(domains) < 2:
        raise InputError(f"examples: there is one domain, {domains[0]}, and leaving one out needs two or more.")
    for domain in domains:
        own = examples.where(examples.domains == domain)
        require_learnable(own.classes, domain)
        in_known_classes(own, examples.where(examples.domains != domain), f"{domain}, when it is left out")
        if np.unique(own.classes, return_counts=True)[1].max() < 4:
            raise InputError(f"examples: no class of {domain} has four examples, so none can be held out. Add some.")
    web = None if web is None else in_known_classes(web, examples, "web")
    per_class = config.web.keep if config.web.domain is not None or web is None else len(web)
    return Material(examples, web, per_class, config.examples.held_out, config.features, config.search)


def _plans(material: Material, config: SweepConfig) -> list[Plan]:
    settings = config.experiments
    return [
        Plan(domain, alone, size, config.seed + repeat)
        for repeat in range(settings.seeds)
        for alone, size in [(True, settings.matrix_size), *((False, size) for size in settings.sizes)]
        for domain in np.unique(material.examples.domains).tolist()
    ]
