"""All that training, prediction and the label space know of a family's network."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import msgspec
import torch
from torch import Tensor, nn

from unidist.models.architecture import Architecture, SoftmaxGroups
from unidist.models.config import FORMAT, ModelConfig
from unidist.models.features import Features

POSITIVE, NEGATIVE, IGNORED = 1, 0, -1
PRIOR_LOGIT = math.log(0.01 / (1 - 0.01))  # of a new class, so that background does not swamp the first steps
_LARGEST_LOGIT = 60  # whose exponential is still far from overflowing

Rows = dict[str, Tensor]  # the classifiers' weights and biases by name, each with a row for every class


class IgnoredRegions(NamedTuple):
    """Parts of an image that may hold objects without a box, such as a crowd."""

    corners: Tensor  # (k, 4)
    classes: Tensor  # (k, C): True for the classes that each may hold

    def hold(self, corners: Tensor) -> Tensor:
        """Return (boxes, k): whether most of each of some boxes lies in each region."""
        low = torch.maximum(corners[:, None, :2], self.corners[:, :2])
        high = torch.minimum(corners[:, None, 2:], self.corners[:, 2:])
        return (high - low).clamp(min=0).prod(dim=2) > (corners[:, 2:] - corners[:, :2]).prod(dim=1)[:, None] / 2


@dataclass(frozen=True)
class Example:
    """One training image.

    An object of a coarse label is of one of several classes. Each such set counts as a further class, after the
    model's own, and C includes these here. `with_coarse_logits` gives a model's logits the columns for them.
    """

    image: Tensor | Features  # (3, H, W) RGB bytes, or what a frozen backbone made of them
    corners: Tensor  # (n, 4)
    classes: Tensor  # (n,), in [0, C)
    # (C + 1, C): whether an object of each class, or the background, is `POSITIVE`, `NEGATIVE` or `IGNORED` for each
    rules: Tensor
    masks: Tensor | None = None  # (n, H, W) booleans, all False for an object without a mask
    dataset: int = 0
    name: str = ""
    weights: Tensor | None = None  # (n,), unless every object counts as 1
    judged: Tensor | None = None  # (C,): the classes that this image judges, if its data set's images differ in that
    ignored: IgnoredRegions | None = None
    coarse: Tensor | None = None  # (K, C - K), if there are K such sets: 1 for the model's classes in each, else 0

    @property
    def pixels(self) -> Tensor:
        """The image, which only a model with a frozen backbone gets in another form."""
        assert isinstance(self.image, Tensor)
        return self.image

    def roles(self, classes: Tensor, corners: Tensor) -> Tensor:
        """Return (R, C): the `rules` for R boxes in this image. `classes` is (R,), and C for the background."""
        roles, is_background = self.rules[classes], (classes == len(self.rules) - 1)[:, None]
        if self.judged is not None:
            roles = roles.masked_fill(is_background & ~self.judged, IGNORED)
        if self.ignored is not None:
            may_be = self.ignored.hold(corners).float() @ self.ignored.classes.float() > 0
            roles = roles.masked_fill(is_background & may_be, IGNORED)
        return roles

    def with_coarse_logits(self, logits: Tensor) -> Tensor:
        """Return (R, C) logits for the model's (R, C - K). The odds of a set are the sum of its classes' odds."""
        if self.coarse is None:
            return logits
        with torch.autocast(logits.device.type, enabled=False):
            odds = logits.float().clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT).exp() @ self.coarse.T
            return torch.cat([logits.float(), odds.log()], dim=1)

    def with_coarse_exclusions(self, excludes: Tensor) -> Tensor:
        """Extend to (C, C) the model's matrix of whether an object of one class is not of another.

        A set excludes what all of its classes do. Nothing excludes a set, since its classes answer for that.
        """
        if self.coarse is None:
            return excludes
        of_sets = self.coarse @ (excludes == 0).float() == 0
        return nn.functional.pad(torch.cat([excludes, of_sets.to(excludes.dtype)]), (0, len(self.coarse)))

    def to(self, device: torch.device) -> Self:
        """Return the example with all that a loss needs on a device."""
        names = "corners", "classes", "rules", "masks", "weights", "judged", "coarse"
        tensors = {name: getattr(self, name) for name in names}
        moved = {name: tensor.to(device, non_blocking=True) for name, tensor in tensors.items() if tensor is not None}
        ignored = self.ignored and IgnoredRegions(*(tensor.to(device, non_blocking=True) for tensor in self.ignored))
        return replace(self, ignored=ignored, **moved)

    def moved(self, scale: Sequence[float], shift: Sequence[float]) -> Self:
        """Return the example with its boxes' four numbers multiplied by `scale`, and then `shift` added."""
        factors, offsets = torch.tensor([scale, shift]).to(self.corners.device, non_blocking=True)
        ignored = self.ignored and self.ignored._replace(corners=self.ignored.corners * factors + offsets)
        return replace(self, corners=self.corners * factors + offsets, ignored=ignored)

    def in_fractions(self) -> Self:
        """Return the example with its boxes as fractions of the image."""
        if isinstance(self.image, Features):
            return self
        height, width = self.pixels.shape[1:]
        sides = self.corners.new_tensor([width, height] * 2)
        ignored = self.ignored and self.ignored._replace(corners=self.ignored.corners / sides)
        return replace(self, corners=self.corners / sides, ignored=ignored)


class Prediction(NamedTuple):
    """The network's output for one image, before any threshold or NMS."""

    corners: Tensor  # (R, 4)
    logits: Tensor  # (R, stages, C); a score is the mean of their sigmoids
    levels: Sequence[Tensor] = ()  # the features that masks are made from


class Model(nn.Module, ABC):
    """A family's network over C classes. Boxes are corners in the pixels that it is given, unless said otherwise."""

    architecture: Architecture
    mean: Tensor  # (3, 1, 1): the network takes (bytes - mean) / deviation
    deviation: Tensor

    @property
    @abstractmethod
    def classes(self) -> int: ...

    @abstractmethod
    def forward(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        """Return the losses by name. Training minimises their sum.

        "class" and "box" have the shape (images,), and are logged by data set. Others may be summed over the images.
        """

    @abstractmethod
    def predict_batch(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return (1, R, 4) corners and (1, R, stages, C) logits for (1, 3, H, W) RGB values from 0 to 255.

        `deploy` traces this, so it must not turn sizes into Python numbers.
        """

    @abstractmethod
    def is_classifier(self, name: str) -> bool:
        """Tell whether the tensor of this name has a row for each class."""

    @torch.inference_mode()
    def predict(self, images: Sequence[Tensor]) -> list[Prediction]:
        """Run the network on images of (3, H, W) RGB bytes, all of one size."""
        outputs = (self.predict_batch(pixels[None].to(self.mean.device)) for pixels in images)
        return [Prediction(corners[0], logits[0]) for corners, logits in outputs]

    def new_rows(self, classes: int) -> Rows:
        """Return untrained rows for so many classes."""
        return {
            name: torch.full((classes, *rows.shape[1:]), PRIOR_LOGIT if name.endswith("bias") else 0.0)
            for name, rows in self.rows().items()
        }

    def fit_new_rows(self, examples: Iterable[Example]) -> None:
        """Before a training's first step, give untrained rows a better start. The examples load only if asked for."""

    def rows_to_append(self, other: "Model") -> Rows:
        """Return the rows of a model that differs only in its classes, such that they change no score of this one."""
        return other.rows()

    def propose_as(self, other: Self) -> None:
        """Score the regions that `other` proposes, where those depend on the classes. These rows will join its own."""

    def with_rows(self, rows: Rows, softmax_groups: SoftmaxGroups | None = None) -> Self:
        """Return a copy whose classes are these rows. Without `softmax_groups`, all are in one group."""
        result = copy.deepcopy(self)
        for name, tensor in rows.items():
            layer, _, kind = name.rpartition(".")
            setattr(result.get_submodule(layer), kind, nn.Parameter(tensor.clone()))
        return result

    def make_room(self, objects: int) -> None:
        """Add proposals or queries, if there are too few for so many objects in an image. `config` keeps them."""

    def config(self) -> dict[str, Any]:
        """Return the content of config.json."""
        return msgspec.to_builtins(ModelConfig(FORMAT, self.classes, self.architecture))

    def weights(self) -> dict[str, Tensor]:
        """Return the tensors to store, which `load_weights` takes back."""
        return self.state_dict()

    def load_weights(self, tensors: dict[str, Tensor]) -> None:
        self.load_state_dict(tensors)

    def rows(self) -> Rows:
        return {name: tensor for name, tensor in self.state_dict().items() if self.is_classifier(name)}

    def rate_factor(self, name: str) -> float:
        """Return the learning rate of the parameter of this name, as a multiple of the recipe's."""
        return 1

    def masks(self, prediction: Prediction, regions: Tensor, corners: Tensor, size: tuple[int, int]) -> list[bytes]:
        """Return the masks of n regions as COCO's compressed run lengths, if the architecture has masks.

        `regions` is (n,), and `corners` has their (n, 4) boxes in the original image, whose `size` is (width, height).
        """
        raise NotImplementedError

    def encode(self, pixels: Tensor) -> list[Tensor]:
        """Return the features of one image, if the architecture has a frozen backbone."""
        raise NotImplementedError

    def encode_to_train(self, pixels: Tensor) -> list[Tensor]:
        """Like `encode`, without what only `predict_encoded` needs."""
        return self.encode(pixels)

    def predict_encoded(self, features: Sequence[Tensor]) -> Prediction:
        """Like `predict`, from what a frozen backbone made of one image. The corners are fractions of its size."""
        raise NotImplementedError

    def _on_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.mean.device, non_blocking=True).float()

    def _normalised(self, pixels: Tensor) -> Tensor:
        return (self._on_device(pixels) - self.mean) / self.deviation
