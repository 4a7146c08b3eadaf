"""A sweep's examples and web images as features, from whichever source the config names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unidist.console import log
from unidist.distributed.cluster import Cluster
from unidist.errors import InputError, suggest
from unidist.storage import Location
from unidist.uml.config import SweepConfig
from unidist.uml.crops import list_images
from unidist.uml.embedding import Backbone
from unidist.uml.examples import Examples, Texts, first_occurrences
from unidist.uml.feature_files import read_features, require_width
from unidist.uml.stages.images import choose_backbone, embed_crops, example_crops

FETCHED = "web"


@dataclass(frozen=True)
class Sources:
    examples: Examples  # without a domain that stands in for the web
    web: Examples | None
    backbone: Backbone | None


def gather(config: SweepConfig, cluster: Cluster, *, needs_web: bool) -> Sources:
    """Faults that need no features are found before any are computed."""
    web_folder = _web_folder(config) if needs_web else None
    web_crops = list_images(web_folder, ("class",)) if web_folder else None
    web = read_features(config.web.features) if needs_web and config.web.features else None
    if config.examples.features is not None:
        backbone, examples = None, read_features(config.examples.features, apart=config.not_examples)
        _check_domains(config, examples.domains)
    else:
        crops, backbone = example_crops(config, cluster), choose_backbone(config)
        _check_domains(config, np.array([crop.domain for crop in crops]))
        require_learnable(
            np.array([crop.label for crop in crops]), f"{config.examples.pictures or config.examples.run}"
        )
        examples = embed_crops(crops, "the examples", backbone, config, cluster)
        if web_crops:
            web = embed_crops(web_crops, "the web images", backbone, config, cluster)

    if web is not None:
        require_width(web, examples.features.shape[1], config.web.features, "the examples")
    elif config.web.domain is not None:
        standing_in = examples.domains == config.web.domain
        examples, web = examples.where(~standing_in), examples.where(standing_in)
    return Sources(*_without_repeats(examples, web if needs_web else None, config.unseen), backbone)


def _without_repeats(
    examples: Examples, web: Examples | None, unseen: Sequence[str]
) -> tuple[Examples, Examples | None]:
    """A repeat could land on both sides of a split. Examples that only test give way, and so change nothing."""
    everything = examples if web is None else Examples.concatenate([examples, web])
    only_tests = np.isin(everything.domains, unseen) & (np.arange(len(everything)) < len(examples))
    order, first = np.argsort(only_tests, kind="stable"), np.empty(len(everything), bool)
    first[order] = first_occurrences(everything.features[order])
    if not first.all():
        log.warning("%d examples repeat another one exactly, and are left out.", (~first).sum())
    own, others = np.split(first, [len(examples)])
    return examples.where(own), None if web is None else web.where(others)


def has_web(config: SweepConfig) -> bool:
    web = config.web
    fetched = config.examples.features is None and (config.output / FETCHED).is_folder()
    return fetched or any(source is not None for source in (web.pictures, web.features, web.domain))


def _web_folder(config: SweepConfig) -> Location | None:
    if config.web.features is not None or config.web.domain is not None:
        return None
    if config.examples.features is not None:
        raise InputError(
            "web: the examples are features from files, so web images must be too. Give `web.features` or "
            "`web.domain`; or give no web images, and set `validation: seen`."
        )
    if not has_web(config):
        raise InputError(
            f"{config.output / FETCHED}: there are no web images yet. Run `unidist uml fetch` with this config, "
            "give `web.pictures`, or set `validation: seen`."
        )
    return config.web.pictures or config.output / FETCHED


def _check_domains(config: SweepConfig, domains: Texts) -> None:
    known = np.unique(domains).tolist()
    named = [("unseen", name) for name in config.unseen]
    for key, name in named + ([] if config.web.domain is None else [("web.domain", config.web.domain)]):
        if name not in known:
            advice = suggest(name, known) or f" The domains are {', '.join(known)}."
            raise InputError(f"{key}: the examples have no domain '{name}'.{advice}")
    if not set(known) - {*config.unseen, config.web.domain}:
        raise InputError("unseen, web.domain: no domain is left to train on. Name fewer.")


def require_learnable(classes: Texts, title: str) -> None:
    names, counts = np.unique(classes, return_counts=True)
    if len(names) < 2:
        raise InputError(f"examples: '{names[0]}' is the only class in {title}, and a metric needs two to tell apart.")
    if counts.max() < 2:
        raise InputError(f"examples: no class has two examples in {title}, so there is nothing to learn.")


def in_known_classes(examples: Examples, train: Examples, title: str) -> Examples:
    """No metric can get a class right that has no training example."""
    if not len(examples):
        raise InputError(f"{title}: all its examples repeat others. Give different ones.")
    known = np.isin(examples.classes, train.classes)
    if not known.all():
        strangers = np.unique(examples.classes[~known]).tolist()
        advice = suggest(strangers[0], np.unique(train.classes).tolist())
        message = f"{title}: there is no training example of {', '.join(map(repr, strangers[:10]))}"
        if not known.any():
            raise InputError(f"{message}. Name the classes as in training.{advice}")
        log.warning("%s, so %d examples are left out.%s", message, (~known).sum(), advice)
    return examples.where(known)
