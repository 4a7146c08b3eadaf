"""Which stages a config calls for. This is decided here, once, and nowhere else."""

from dataclasses import dataclass
from enum import Enum, auto

from unidist.config import Config, load_config
from unidist.console import log
from unidist.errors import InputError
from unidist.labelspace.space import LabelSpace, read_label_space
from unidist.pipeline import results
from unidist.pipeline.model_folder import read_model
from unidist.storage import Location


class Origin(Enum):
    """Where a run's label space comes from."""

    MODEL = auto()  # learned from the detections of our partitioned model
    RESULT_FILES = auto()  # learned from `predictions`
    WITNESSES = auto()  # learned from embeddings of the labels' boxes and names
    NAMES = auto()  # learned from word vectors
    FILE = auto()  # `label_space`
    START = auto()  # that of the model in `train.start`
    ONE_DATASET = auto()  # `only`: each label is a class


@dataclass(frozen=True)
class Plan:
    config: Config
    origin: Origin
    # For an expansion: the run that is added to, and its classes, which keep their ids.
    base: Location | None = None
    fixed: LabelSpace | None = None

    @property
    def learns(self) -> bool:
        return self.origin in (Origin.MODEL, Origin.RESULT_FILES, Origin.WITNESSES, Origin.NAMES)

    @property
    def has_partitioned_model(self) -> bool:
        return self.origin is Origin.MODEL

    @property
    def needs_images(self) -> bool:
        """Whether the label space does. A model always needs them."""
        return self.origin in (Origin.MODEL, Origin.WITNESSES)


def plan_run(config: Config) -> Plan:
    if config.train.start is not None:
        return Plan(config, Origin.START)
    if config.label_space is not None:
        return Plan(config, Origin.FILE)
    if config.only is not None:
        return Plan(config, Origin.ONE_DATASET)
    if config.unify.cost == "auto":
        if not config.has_predictions:
            return Plan(config, Origin.WITNESSES)
        config = config.model_copy(update={"unify": config.unify.model_copy(update={"cost": "map"})})
    if config.unify.cost == "text":
        return Plan(config, Origin.NAMES)
    return Plan(config, Origin.RESULT_FILES if config.has_predictions else Origin.MODEL)


def plan_expansion(config: Config, base: Location, max_cost: float) -> Plan:
    """Plan to add the one data set in `config` that the run in `base` lacks (the paper's Appendix B).

    A label joins a class if that costs less than `max_cost`, which therefore takes the place of lambda.
    """
    if config.unify.cost != "map":
        raise InputError("unify.cost: `expand` matches by the `map` cost. Take the setting out.")
    if config.output.resolved() == base.resolved():
        raise InputError(f"{base}: the expanded run needs an output of its own. Add output=FOLDER.")
    fixed = read_label_space(base / results.LABEL_SPACE)
    new = {name: dataset for name, dataset in config.datasets.items() if name not in fixed.datasets}
    if len(new) != 1 or not all(dataset.val for dataset in new.values()):
        raise InputError(
            f"datasets: should hold exactly one data set that {base} lacks, with a `val` split; "
            f"the new ones are: {', '.join(new) or 'none'}."
        )
    unify = config.unify.model_copy(update={"lambda_": max_cost, "weighting": "none", "bootstrap": 0})
    parents = _with_earlier_parents(config, base)
    train = config.train
    if isinstance(train.sampling, dict):
        train = train.model_copy(
            update={"sampling": {name: share for name, share in train.sampling.items() if name in new}}
        )
    config = config.model_copy(update={"datasets": new, "train": train, "unify": unify, "parents": parents})
    if config.has_predictions:
        return Plan(config, Origin.RESULT_FILES, base, fixed)
    advice = "Finish it, or give `predictions` for the new data set."
    return Plan(config, Origin.MODEL, base, read_model(base, advice).space)


def earlier_config(output: Location) -> Config | None:
    """Return the config behind an output's label space, if it is known."""
    file = output / results.RESOLVED_CONFIG
    try:
        return load_config(file) if file.is_file() else None
    except InputError as error:
        log.warning("%s So the settings behind that label space are not known.", error)
        return None


def _with_earlier_parents(config: Config, base: Location) -> dict[str, tuple[str, ...]]:
    earlier = earlier_config(base)
    parents = earlier.parents_without(earlier.unseen) if earlier else {}
    for child, added in config.parents.items():
        parents[child] = tuple(dict.fromkeys([*parents.get(child, ()), *added]))
    return parents
