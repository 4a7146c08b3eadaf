"""All that a model family provides, in one record. docs/architecture.md says how to add one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from unidist.models import FAMILIES
from unidist.models.architecture import Architecture, Tuned
from unidist.storage import Location

if TYPE_CHECKING:
    from unidist.models.protocol import Model
    from unidist.models.settings import ModelSettings
    from unidist.models.transforms import Transform

A = TypeVar("A", bound=Architecture)
Optimizer = Literal["adamw", "muon", "sgd"]

USUAL_FAMILY, PRETRAINED_FAMILY = "cascade_rcnn", "detr"  # where none is named: without `train.model`, and with it


@dataclass(frozen=True)
class TrainingDefaults:
    """What stands in for the training settings that a config leaves out."""

    batch: int
    micro_batch: int
    learning_rate: float  # of any optimiser but SGD
    epochs: float
    step_limits: tuple[int, int]  # the fewest and the most, whatever `epochs` comes to
    sizes: int | None = None  # how many lengths the short side is drawn from; None for any in its range
    weights: str = "random"  # or "pretrained", or "start" for those of `train.model`
    optimizer: Optimizer = "adamw"  # under the cosine schedule
    weight_decay: float = 0.05  # of AdamW
    largest_norm: float = 5.0  # of the gradient, with any optimiser but SGD
    averages_weights: bool = False  # whether the result is a moving average of the steps' weights
    favours_rare_labels: bool = False  # whether their objects count for more in the loss
    second_view: float = 0  # its scale, where few images are seen only as stored features; see `Recipe`
    revision: int = 1  # Raise it with the loss or the augmentation, since it stands for them in a training's key.


@dataclass(frozen=True)
class PretrainedReader:
    """Reads `train.model`, which is a name on the hub or a folder."""

    classes: Callable[[str], dict[int, str]]  # the names of those that it has learnt, by row
    load: Callable[[str, int | None, Tuned], "Model"]  # at an image size, or else at its own
    small_image_size: int  # the default in every preset but `full`


@dataclass(frozen=True)
class Foundation(Generic[A]):
    """Reads `train.backbone`, which is a name on the hub or a folder, and puts an untrained head on it."""

    usual_backbone: str
    initial_model: Callable[[A, str, "Model | None"], "Model"]  # given the backbone, and `train.model` if there is one


def _resize_and_flip(architecture: Architecture, sizes: int | None) -> list["Transform"]:
    from unidist.models.transforms import RandomResize, random_flip

    return [RandomResize(architecture, sizes), random_flip]


@dataclass(frozen=True, kw_only=True)
class Family(Generic[A]):
    """A kind of detector. Its functions import torch when they are called, so that a light install can read configs."""

    title: str  # for messages
    packages: tuple[str, ...]  # that must be installed
    settings: tuple[str, ...]  # those of `OPTIONAL_SETTINGS` that it takes
    light_tuning: Tuned = "transformer"  # the value of `train.tune` that leaves the backbone frozen
    architecture: type[A]
    defaults: Callable[["ModelSettings", A], TrainingDefaults]
    # The columns of losses.csv. One that `Model.forward` leaves out is 0 there.
    losses: tuple[str, ...] = ("proposal_class", "proposal_box", "class", "box", "mask")
    transforms: Callable[[A, int | None], list["Transform"]] = _resize_and_flip  # given `TrainingDefaults.sizes`

    # A training starts from a new model, given its classes and its weights: "random", "pretrained" or a file.
    new_architecture: Callable[["ModelSettings"], A] | None = None
    new_model: Callable[[A, int, str | Location], "Model"] | None = None
    # Or it starts from `train.model`.
    pretrained: PretrainedReader | None = None
    # Or from a new architecture on a pretrained backbone, which the output keeps, so that no worker needs the hub.
    foundation: Foundation[A] | None = None
    # Builds an untrained model from all keys of its config.json, where `new_model` cannot.
    from_config: Callable[[A, dict[str, Any]], "Model"] | None = None

    has_softmax_groups: bool = False  # whether its models need them in `with_rows`, and store them
    inherits_rows: bool = False  # whether `expand` starts a label from the class that finds its boxes best
    preprocessor_config: Callable[[A], dict[str, Any]] | None = None  # if transformers can load a model's folder
    preset_of: Callable[[dict[str, Any]], str | None] = lambda _: None  # of a stored recipe, which may lack defaults


def family_named(name: str) -> Family[Any]:
    return import_module(FAMILIES[name]).FAMILY


def stored_family_name(architecture: Mapping[str, Any]) -> str:
    """Return the family of an architecture as JSON. The first two families do not store their name."""
    return str(architecture.get("family", PRETRAINED_FAMILY if "model_type" in architecture else USUAL_FAMILY))
