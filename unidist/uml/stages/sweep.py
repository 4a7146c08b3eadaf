"""The sweep, from examples to the saved metric."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from unidist.console import log, track
from unidist.errors import InputError, some
from unidist.parsing.json_files import json_bytes
from unidist.pipeline.job import sweeping
from unidist.report import REPORT
from unidist.state.stage import fingerprint, publish
from unidist.uml import FINDINGS, saved
from unidist.uml import findings as findings_file
from unidist.uml.config import SweepConfig
from unidist.uml.examples import Examples, draw, split
from unidist.uml.findings import Findings, conclude, trials_bytes
from unidist.uml.preparation import Preparation
from unidist.uml.report.page import sweep_page
from unidist.uml.saved import Metric, metric_files
from unidist.uml.search import Search, count_trials
from unidist.uml.stages.examples import Sources, gather, in_known_classes, require_learnable
from unidist.uml.trials import Bench, run_trial


def sweep(config: SweepConfig) -> Findings:
    with sweeping(config, "uml sweep") as cluster:
        sources = gather(config, cluster, needs_web=config.validation == "web")
        train, validation, tests = _divide(sources, config)
        preparation = Preparation.fit(train.features, config.features.normalise, config.features.dimensions)
        digest = fingerprint([train.digest(), validation.digest(), preparation.normalisation, len(preparation.axes)])
        train, validation = preparation.applied(train), preparation.applied(validation)
        bench = Bench(train, validation, config.search.neighbours, config.search.identity_shares, config.output, digest)
        log.info(
            "Sweeping on %d examples of %d classes, with %d dimensions; %d %s examples choose.",
            *(len(train), len(set(train.classes)), len(preparation.axes), len(validation), config.validation),
        )
        log.info("Classes: %s. Domains: %s.", _distinct(train.classes), _distinct(train.domains))
        with track("Running trials", count_trials(config.search)) as tracker:
            search = Search(bench, config.search, config.seed, tracker.advance)
            if not search.finished:
                cluster.tune(run_trial, bench, search, cluster.workers(config.workers, gpu=False))

        tests = {name: preparation.applied(own) for name, own in tests.items()}
        findings, winner = conclude(bench, search.outcomes, config.validation, tests)
        gallery = train.features @ winner.factor.T
        metric = Metric(
            findings.winner, sources.backbone, preparation, winner.factor, gallery, train.classes, winner.neighbours
        )
        for name, data in metric_files(metric).items():
            publish(config.output / saved.FOLDER / name, data)
        publish(config.output / findings_file.TRIALS, trials_bytes(search.outcomes))
        publish(config.output / FINDINGS, json_bytes(findings))
        publish(config.output / REPORT, sweep_page(config.output.name, findings, search.outcomes))
    return findings


def _divide(sources: Sources, config: SweepConfig) -> tuple[Examples, Examples, dict[str, Examples]]:
    """Return the examples that train, those that choose, and those that only test."""
    everything = sources.examples
    seen = everything.where(~np.isin(everything.domains, config.unseen))
    train, validation, test = map(
        seen.take, split(seen, config.seed, config.examples.per_class, config.examples.held_out)
    )
    require_learnable(train.classes, "the training domains")
    _warn_of_unshared_classes(train)
    if sources.web is not None:
        web = (
            sources.web
            if config.web.domain is None or not len(sources.web)
            else draw(sources.web, config.seed, config.web.keep)
        )
        validation = in_known_classes(web, train, "web")
    if not len(validation):
        raise InputError("validation: no class has four examples in a domain, so none can be held out. Add some.")
    if missing := sorted(set(train.classes.tolist()) - set(validation.classes.tolist())):
        log.warning("No %s example helps to choose for %s.", config.validation, _distinct(missing))
    tests = {"seen": test}
    for name in config.unseen:
        tests[f"unseen {name}"] = in_known_classes(everything.where(everything.domains == name), train, name)
    return train, validation, tests


def _warn_of_unshared_classes(train: Examples) -> None:
    """Only a class that domains share can teach UML anything that SML does not learn."""
    homes = Counter(name for name, _ in set(zip(train.classes.tolist(), train.domains.tolist(), strict=True)))
    if lone := sorted(name for name, count in homes.items() if count == 1):
        effect = "so UML is the same as SML" if len(lone) == len(homes) else "and add nothing to diversity"
        log.warning("These classes are in one training domain only, %s: %s.", effect, _distinct(lone))


def _distinct(names: Iterable[str]) -> str:
    return some(sorted(set(names)), 20)
