"""A dense detector on a foundation backbone: any vision transformer of the Hugging Face hub, such as DINOv2."""

from typing import TYPE_CHECKING, Any

from unidist.models.dense.architecture import USUAL_BACKBONE, DenseArchitecture, new_architecture, training_defaults
from unidist.models.family import Family, Foundation

if TYPE_CHECKING:
    from unidist.models.protocol import Model
    from unidist.models.transforms import Transform


def _initial_model(architecture: DenseArchitecture, backbone: str, teacher: "Model | None") -> "Model":
    from unidist.models.dense.loading import initial_dense

    return initial_dense(architecture, backbone, teacher)


def _from_config(architecture: DenseArchitecture, config: dict[str, Any]) -> "Model":
    from unidist.models.dense.loading import untrained_dense

    return untrained_dense(architecture, config)


def _transforms(architecture: DenseArchitecture, _: int | None) -> list["Transform"]:
    from unidist.models.dense.architecture import TILE
    from unidist.models.transforms import RandomTile, random_colours, random_flip

    # More than the backbone sees at once, so that the head learns the seams that it meets in prediction.
    return [RandomTile(architecture, TILE * 3 // 2), random_flip, random_colours]


FAMILY = Family(
    title="the dense family",
    packages=("torch", "transformers"),
    settings=("backbone", "model", "tune"),
    light_tuning="head",
    architecture=DenseArchitecture,
    losses=("class", "box"),
    defaults=training_defaults,
    transforms=_transforms,
    new_architecture=new_architecture,
    foundation=Foundation(USUAL_BACKBONE, _initial_model),
    from_config=_from_config,
    has_softmax_groups=True,
    inherits_rows=True,
)
