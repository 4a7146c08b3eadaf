"""What users can set about a sweep, its examples and its web images."""

from typing import Annotated, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from unidist.parsing.settings import LocationSetting, OneOrMore, Settings, pretrained_model
from unidist.storage import Location

Service = Literal["openverse", "commons"]
Normalisation = Literal["none", "l2", "l1", "sqrt"]
# The simplest is first, and wins a tie.
Method = Literal["Euclidean", "NCM", "Logistic", "LDA", "NCA", "LMNN", "MCML", "mtLMNN", "SML", "UML"]
METHODS: tuple[Method, ...] = get_args(Method)

Values = Annotated[tuple[PositiveFloat, ...], OneOrMore, Field(min_length=1)]
Share = Annotated[float, Field(ge=0, lt=1)]


class ExamplesConfig(Settings):
    features: LocationSetting | None = None
    """An .npz or .mat file, or a folder of them."""
    pictures: LocationSetting | None = None
    """A folder laid out as domain/class/image."""
    run: LocationSetting | None = None
    """The output of a detection run: its boxes, in the classes that two or more data sets share."""
    per_class: PositiveInt = 100
    """The most training examples of a class in a domain."""
    held_out: PositiveInt = 20
    """The most validation examples, and test examples, of a class in a domain; each at most a quarter."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.features, self.pictures, self.run)) != 1:
            raise ValueError("needs exactly one of `features`, `pictures` and `run`")
        return self


def is_transformer(backbone: object) -> bool:
    """A name on the hub and a path have a slash, and timm's names have none."""
    return "/" in str(backbone)


def _backbone(value: object, info: ValidationInfo) -> str | Location:
    if not isinstance(value, str | Location):
        raise ValueError("should be the name of a model")
    return pretrained_model(value, info) if is_transformer(value) else value


class FeaturesConfig(Settings):
    backbone: Annotated[
        tuple[Annotated[str | Location, PlainValidator(_backbone), PlainSerializer(str)], ...], OneOrMore
    ] = Field(default="resnet50", validate_default=True, min_length=1)
    """What turns an image into features, or a list to choose from: timm models, or vision transformers as in
    `unify.image_model`. `auto` stands for that model and `resnet50`."""
    weights: LocationSetting | None = None
    """A safetensors file for the timm model, in place of its pretrained weights from the Hugging Face hub."""
    image_size: int | None = Field(default=None, ge=32)
    """The side of an image as a timm model sees it. The default is the model's own."""
    gpu: Literal["auto"] | bool = "auto"
    """Whether the backbone runs on GPUs. `auto` does if there are any now."""
    normalise: Literal["auto"] | Normalisation = "auto"
    """`sqrt` is the square root after `l1`. `auto` takes that for counts, and `l2` for anything else."""
    dimensions: PositiveInt = 100
    """The most principal components to keep."""

    @model_validator(mode="after")
    def _has_a_timm_model(self) -> Self:
        timm_models = sum(not is_transformer(backbone) for backbone in self.backbone)
        if self.weights and timm_models != 1:
            raise ValueError("`weights` are those of one timm model, so `backbone` should name exactly one")
        if self.image_size and not timm_models:
            raise ValueError("`image_size` is for timm models, and `backbone` names none")
        return self


class WebConfig(Settings):
    pictures: LocationSetting | None = None
    """A folder laid out as class/image. The default is where `unidist uml fetch` puts its images."""
    features: LocationSetting | None = None
    """An .npz or .mat file, in place of images."""
    domain: str | None = None
    """A domain of the examples that stands in for the web. It is then neither trained nor tested on."""
    keep: PositiveInt = 20
    """The images of each class that `fetch` keeps, or that are drawn from `domain`."""
    results: int = Field(default=50, ge=1, le=240)
    """The search results of each class that `fetch` chooses from."""
    queries: dict[str, str] = Field(default_factory=dict)
    """What to search for, by class, in place of its name."""
    services: Annotated[tuple[Service, ...], OneOrMore, Field(min_length=1)] = ("openverse", "commons")
    """Their results are taken in turn."""
    endpoints: dict[Service, Annotated[str, Field(pattern=r"^https?://[^/]")]] = Field(default_factory=dict)
    """The address of a service's mirror or stand-in."""
    contact: str | None = Field(default=None, pattern=r"^[ -~]+$")
    """An email or web address for the User-Agent header, as Wikimedia's policy demands. `fetch` needs it."""

    @property
    def sources(self) -> list[object]:
        """What the config gives in place of fetched images."""
        return [source for source in (self.pictures, self.features, self.domain) if source is not None]

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(self.sources) > 1:
            raise ValueError("takes only one of `pictures`, `features` and `domain`")
        return self


def _spelled_out(value: object) -> object:
    """Take `all`, one name or a list, in any case, and put them in the usual order."""
    names = METHODS if value == "all" else [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return value
    given = {str(name).casefold(): name for name in names}
    return [*(method for method in METHODS if given.pop(method.casefold(), None)), *given.values()]


class SearchConfig(Settings):
    methods: Annotated[tuple[Method, ...], BeforeValidator(_spelled_out), Field(min_length=1)] = (
        "Euclidean",
        "LDA",
        "NCA",
        "SML",
        "UML",
    )
    """The methods to compare: a list, or `all`."""
    method: Literal["grid", "optuna"] = "grid"
    """`grid` tries every combination. `optuna` searches between each list's least and greatest value."""
    trials: PositiveInt = 32
    """For `optuna`: the trials of UML, and as many for SML."""
    trace: Values = (10, 30, 100, 300, 1000)
    """The fixed traces of W."""
    c1: Values | None = None
    """The paper's C1, in place of `trace`. Useful values are 1e3 to 1e5."""
    ratio: Annotated[tuple[NonNegativeFloat, ...], OneOrMore] = (0.03, 0.1, 0.3, 1)
    """C2 / C1. A ratio of 0 is SML, which is a method of its own."""
    eta: Values = (0.3,)
    """The width of the sigmoid on diversity."""
    k: Annotated[tuple[PositiveInt, ...], OneOrMore, Field(min_length=1)] | None = None
    """The cut-off of both losses. The default is the median number of examples of a class in a domain."""
    rank: PositiveInt | None = None
    """The most dimensions of a learned metric."""
    neighbours: PositiveInt = 30
    """Each trial scores k-NN with every k up to this."""
    identity_shares: Annotated[tuple[Share, ...], OneOrMore, Field(min_length=1)] = (0, 0.25, 0.5, 0.75)
    """Each fit is scored mixed with each of these shares of the Euclidean metric."""
    early_stopping: bool = True
    """Stop a trial that falls behind the median of earlier ones."""
    wave: PositiveInt = 8
    """Trials of a method that run together, and learn only from earlier waves. Raise it on a large cluster."""

    @model_validator(mode="after")
    def _can_be_searched(self) -> Self:
        if self.c1 is not None and "trace" in self.model_fields_set:
            raise ValueError("takes `c1` or `trace`, not both")
        if not any(self.ratio):
            raise ValueError("`ratio` needs a value above 0")
        return self


class ExperimentsConfig(Settings):
    seeds: PositiveInt = 3
    """The number of splits that each figure is averaged over."""
    sizes: Annotated[tuple[PositiveInt, ...], OneOrMore, Field(min_length=1)] = (5, 10, 20, 50)
    """Training examples of a class in a domain."""
    matrix_size: PositiveInt = 20
    """The same, for training on one domain and testing on another."""
