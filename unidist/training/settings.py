"""What users can set about training, and the complete recipe that follows from it."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from unidist.errors import InputError
from unidist.models.architecture import Architecture
from unidist.models.family import Optimizer, family_named
from unidist.models.resolution import FEW_IMAGES
from unidist.models.settings import ModelSettings
from unidist.state.stage import checksum
from unidist.training.recipe import SCHEDULES, Precision, Recipe
from unidist.training.sampling import BACKGROUND_SHARE

PRETRAINED = "pretrained"  # the name under which a `model`'s classes are a data set

Sampling = Literal["even", "size", "novelty"] | dict[str, PositiveFloat]

_RATE_THAT_KEEPS = 0.2  # of the usual rate, so that the model forgets little
_SGD_RATE_PER_IMAGE = 0.01 / 16


class TrainConfig(ModelSettings):
    steps: PositiveInt | None = None
    """Steps of training from the backbone's weights. The default grows with the data."""
    unified_steps: PositiveInt | None = None
    """Steps of training on the unified labels, or of `expand`'s new rows. The default is `steps`."""
    batch: PositiveInt | None = None
    """Images in a step, over all workers."""
    micro_batch: PositiveInt | None = None
    """Images that a worker puts through the network at once."""
    learning_rate: PositiveFloat | None = None
    """The peak rate. SGD's default is 0.01 for 16 images."""
    schedule: Literal["cosine", "2x", "6x", "8x"] = "cosine"
    """The paper's schedules bring their own `steps`, and SGD."""
    optimizer: Optimizer | None = None
    """Under `cosine` the default is `muon` for the `dense` family and `adamw` for the others. Otherwise it is `sgd`."""
    precision: Precision = "float32"
    """Of the forward pass in training, and of a frozen backbone. The weights stay in float32."""
    sampling: Sampling = "even"
    """How often each data set is drawn: equally; by its number of images; by how many of its labels the `model` does
    not find yet; or by ratios, where one that is not named has 1."""
    background_share: float = Field(default=BACKGROUND_SHARE, ge=0, lt=1)
    """Images without boxes are drawn as often as others, up to this share of their data set's draws. With 0 they are
    left out."""
    hierarchy_loss: bool = True
    """A region is positive for its class's ancestors, and gives no loss to its descendants."""
    ignore_unlabelled: bool = True
    """An image gives no loss to the classes that its data set does not label."""
    seed: NonNegativeInt = 0
    """Seeds the new weights, the draws of images and the augmentation."""
    gpu: Literal["auto"] | bool = "auto"
    """`auto` uses GPUs if there are any now. On a cluster that scales up from none, say which."""
    workers: Literal["auto"] | PositiveInt = "auto"
    """Processes that train and predict. `auto` takes every GPU, or every CPU, that it can use."""
    checkpoint_seconds: NonNegativeFloat = 120
    """The time between checkpoints."""
    validate_every: NonNegativeInt | None = None
    """Steps between validations; 0 for none. The default is 5 to 20 in all, at least 100 steps apart."""
    cache_gigabytes: NonNegativeFloat = 10
    """The most that each node keeps of images from S3."""
    most_skipped: NonNegativeInt = 100
    """The most undecodable images that a worker skips before it gives up."""

    def recipe(self, *, images: int, architecture: Architecture | None = None) -> Recipe:
        """Fill in what is left out, for this number of training images. A model to start from has an `architecture`."""
        architecture = architecture or self.new_architecture()
        defaults = family_named(architecture.family).defaults(self, architecture)
        if self.start:
            weights = "start"
        elif self.weights_file:
            weights = checksum(self.weights_file.read())
        else:
            weights = str(self.weights or defaults.weights)
        batch = self.batch or defaults.batch
        # By default a batch always splits, so that two workers can share it.
        micro_batch = self.micro_batch or min(defaults.micro_batch, max(batch // 2, 1))
        if self.schedule == "cosine":
            fewest, most = defaults.step_limits
            usual_steps = min(max(int(defaults.epochs * images / batch), fewest), most)
        else:
            usual_steps = SCHEDULES[self.schedule][-1]
        optimizer = self.optimizer or (defaults.optimizer if self.schedule == "cosine" else "sgd")
        usual_rate = _SGD_RATE_PER_IMAGE * batch if optimizer == "sgd" else defaults.learning_rate
        if self.keep_classes:
            usual_rate *= _RATE_THAT_KEEPS
        return Recipe(
            architecture=architecture,
            weights=weights,
            steps=self.steps or usual_steps,
            batch=batch,
            micro_batch=min(micro_batch, batch),
            learning_rate=self.learning_rate or usual_rate,
            seed=self.seed,
            optimizer=optimizer,
            schedule=self.schedule,
            precision=self.precision,
            sizes=defaults.sizes,
            hierarchy_loss=self.hierarchy_loss,
            ignore_unlabelled=self.ignore_unlabelled,
            weight_decay=defaults.weight_decay,
            largest_norm=defaults.largest_norm,
            averages_weights=defaults.averages_weights,
            favours_rare_labels=defaults.favours_rare_labels,
            second_view=defaults.second_view if images <= FEW_IMAGES else 0,
            revision=defaults.revision,
        )

    def new_architecture(self) -> Architecture:
        family = self.chosen_family
        if family.new_architecture is None:
            raise InputError(f"train.family: {family.title} needs a trained detector to start from. Set train.model.")
        return family.new_architecture(self)
