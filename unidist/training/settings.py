"""What users can set about the model and its training, and the complete recipe that follows from it."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from unidist.models.architecture import AnyArchitecture, Architecture, DetrArchitecture, Tuned
from unidist.parsing.settings import LocationSetting, PretrainedModel, Settings, resolve_location
from unidist.state.stage import checksum
from unidist.storage import Location
from unidist.training.recipe import SCHEDULES, Precision, Recipe
from unidist.training.sampling import BACKGROUND_SHARE

CPU_MODEL, GPU_MODEL = "facebook/detr-resnet-50", "PekingU/rtdetr_v2_r50vd"  # that `init` suggests
PRETRAINED = "pretrained"  # the name under which a `model`'s classes are a data set

Sampling = Literal["even", "size", "novelty"] | dict[str, PositiveFloat]


@dataclass(frozen=True)
class _Preset:
    architecture: Architecture | None  # None for the DETR family, whose models bring their own
    weights: str
    batch: int
    micro_batch: int
    learning_rate: float
    epochs: float
    step_limits: tuple[int, int]
    sizes: int | None = None


_FULL = Architecture(
    backbone="resnet50",
    norm="frozen",
    image_size=800,
    pyramid_width=256,
    head_width=1024,
    pool_size=7,
    anchor_scale=4,
    train_proposals=2000,
    test_proposals=1000,
    regions=512,
    foreground_share=0.25,
)
_SMALL = Architecture(
    backbone="resnet18",
    norm="frozen",
    image_size=256,
    pyramid_width=64,
    head_width=256,
    pool_size=5,
    anchor_scale=2,
    train_proposals=128,
    test_proposals=128,
    regions=64,
    foreground_share=0.5,
)
_TINY = replace(
    _SMALL,
    backbone="test_resnet",
    image_size=96,
    pyramid_width=32,
    head_width=128,
    regions=32,
    test_proposals=64,
)
_PRESETS = {
    "tiny": _Preset(_TINY, "random", 4, 2, learning_rate=2e-3, epochs=4, step_limits=(500, 3000)),
    "small": _Preset(_SMALL, "pretrained", 2, 1, learning_rate=6e-4, epochs=2, step_limits=(900, 5000)),
    "full": _Preset(_FULL, "pretrained", 16, 2, learning_rate=1e-4, epochs=12, step_limits=(2000, 180_000), sizes=6),
}
_DETR_PRESETS = {
    "transformer": _Preset(None, "start", 8, 4, learning_rate=1e-4, epochs=1.5, step_limits=(300, 5000)),
    "all": _Preset(None, "start", 16, 4, learning_rate=1e-4, epochs=12, step_limits=(2000, 180_000), sizes=6),
}
_DETR_SIZE_ON_CPUS = 448
_RATE_THAT_KEEPS = 0.2  # of the usual rate, so that the model forgets little
_SGD_RATE_PER_IMAGE = 0.01 / 16


def _weights(value: object, info: ValidationInfo) -> str | Location:
    return str(value) if value in ("pretrained", "random") else resolve_location(value, info)


class TrainConfig(Settings):
    preset: Literal["auto", "tiny", "small", "full"] = "auto"
    """The model's size, and the default of every setting left out. `auto` is `full` on GPUs and `small` otherwise,
    chosen when an output first trains and recorded there, so that other machines work on the same run."""
    model: PretrainedModel | None = None
    """A trained detector of the DETR family to start from: a name on the Hugging Face hub, or a folder. Without it,
    a Cascade R-CNN is trained."""
    tune: Tuned | None = None
    """What learns in a `model`. With `transformer`, the backbone sees each image once, and its output is kept. The
    default is `all` in the `full` preset, and `transformer` otherwise."""
    keep_classes: bool = False
    """Keep the classes that the `model` was trained on. They join the label space as the data set `pretrained`."""
    backbone: str | None = None
    """The name of a timm model, or detectron2/R50, R101 or R152."""
    weights: Annotated[str | Location, PlainValidator(_weights), PlainSerializer(str)] | None = None
    """`pretrained`, from the Hugging Face hub; `random`; or a file of a backbone's or a detector's weights."""
    start: LocationSetting | None = None
    """A finished run, whose model is trained on, with its label space. It overrides all that describes the model."""
    masks: bool = False
    """Add a mask head, which learns from the objects that have masks."""
    image_size: int | None = Field(default=None, ge=32)
    """The short side of an image as the model sees it; the long side is at most 5/3 of that."""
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
    optimizer: Literal["adamw", "sgd"] | None = None
    """The default is `adamw` under `cosine`, else `sgd`."""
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
    """Steps between validations; 0 for none. The default is 20 in all, in a training of over 5,000 steps."""
    cache_gigabytes: NonNegativeFloat = 10
    """The most that each node keeps of images from S3."""
    most_skipped: NonNegativeInt = 100
    """The most undecodable images that a worker skips before it gives up."""

    @model_validator(mode="after")
    def _fits_the_family(self) -> Self:
        for key in ("backbone", "weights", "masks") if self.model else ("tune", "keep_classes"):
            if getattr(self, key) and self.model:
                raise ValueError(f"`{key}` is for the Cascade R-CNN. Take out that, or `model`")
            if getattr(self, key):
                raise ValueError(f"`{key}` needs a `model`, such as facebook/detr-resnet-50")
        return self

    @property
    def model_settings(self) -> tuple[int | None, Tuned]:
        """The image size of the `model`, or None for its own; and what is tuned in it."""
        if self.preset == "full":
            return self.image_size, self.tune or "all"
        return self.image_size or _DETR_SIZE_ON_CPUS, self.tune or "transformer"

    @property
    def weights_file(self) -> Location | None:
        return self.weights if isinstance(self.weights, Location) and self.start is None else None

    def recipe(self, *, images: int, architecture: AnyArchitecture | None = None) -> Recipe:
        """Fill in what is left out, for this number of training images. A model to start from has an `architecture`."""
        # The pipeline resolves `auto`, except in an output that has never trained.
        preset = _PRESETS["small" if self.preset == "auto" else self.preset]
        if isinstance(architecture, DetrArchitecture):
            preset = _DETR_PRESETS[architecture.tuned]
        if self.start:
            weights = "start"
        elif self.weights_file:
            weights = checksum(self.weights_file.read())
        else:
            weights = str(self.weights or preset.weights)
        batch = self.batch or preset.batch
        # By default a batch always splits, so that two workers can share it.
        micro_batch = self.micro_batch or min(preset.micro_batch, max(batch // 2, 1))
        if self.schedule == "cosine":
            fewest, most = preset.step_limits
            usual_steps = min(max(int(preset.epochs * images / batch), fewest), most)
        else:
            usual_steps = SCHEDULES[self.schedule][-1]
        optimizer = self.optimizer or ("adamw" if self.schedule == "cosine" else "sgd")
        usual_rate = _SGD_RATE_PER_IMAGE * batch if optimizer == "sgd" else preset.learning_rate
        if architecture is None:
            assert preset.architecture is not None
            architecture = replace(
                preset.architecture,
                backbone=self.backbone or preset.architecture.backbone,
                norm="group" if weights == "random" else "frozen",
                masks=self.masks,
                image_size=self.image_size or preset.architecture.image_size,
            )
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
            sizes=preset.sizes,
            hierarchy_loss=self.hierarchy_loss,
            ignore_unlabelled=self.ignore_unlabelled,
        )
