"""What users can set about `unidist tune`."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from unidist.models.architecture import Tuned
from unidist.parsing.settings import OneOrMore, Settings
from unidist.training.settings import Sampling


class TuneConfig(Settings):
    trials: PositiveInt = 6
    """How many combinations of `learning_rates`, `samplings` and `tuned` are tried. The first is the config's own."""
    learning_rates: Annotated[tuple[PositiveFloat, ...], OneOrMore] = ()
    """Values of `train.learning_rate`. The default is the config's rate, a third of it, and three times it."""
    samplings: Annotated[tuple[Sampling, ...], OneOrMore] = ()
    """Values of `train.sampling`. The default is `even` and `size`, and with a `model` also `novelty`."""
    tuned: Annotated[tuple[Tuned, ...], OneOrMore] = ()
    """Values of `train.tune`, for `dense` and `detr`. The default is both on GPUs, and only the config's on CPUs."""
    precisions: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], OneOrMore] = (0.7, 0.9)
    """Values of `complete.precision`. The best trial trains a second round on the data as completed at each."""
    unseen: str | None = None
    """Choose by mEAP on the `val` split of this `unseen` data set, and not by mean AP on the data sets' own."""
    early_stopping: bool = True
    """Only the best third of the trials go on after a third of the steps. With 9 or more, also after a ninth."""
    at_once: Literal["auto"] | PositiveInt = "auto"
    """Trials that run side by side, each with `train.workers`. `auto` is as many as the cluster has room for now."""
