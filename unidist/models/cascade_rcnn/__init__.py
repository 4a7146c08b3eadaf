"""The paper's Cascade R-CNN. The only importer of detectron2."""

from typing import TYPE_CHECKING

from unidist.console import log
from unidist.models.cascade_rcnn.architecture import CascadeArchitecture, new_architecture, preset_of, training_defaults
from unidist.models.family import Family
from unidist.storage import Location

if TYPE_CHECKING:
    from unidist.models.protocol import Model


def _new_model(architecture: CascadeArchitecture, classes: int, weights: str | Location) -> "Model":
    from unidist.models.cascade_rcnn.model import CascadeRCNN
    from unidist.models.cascade_rcnn.weights import load_starting_weights

    model = CascadeRCNN(architecture, classes, pretrained=weights == "pretrained")
    if isinstance(weights, Location):
        log.info("%s", load_starting_weights(model, weights))
    return model


FAMILY = Family(
    title="the Cascade R-CNN",
    packages=("torch", "detectron2", "timm"),
    settings=("backbone", "weights", "masks"),
    architecture=CascadeArchitecture,
    defaults=training_defaults,
    new_architecture=new_architecture,
    new_model=_new_model,
    preset_of=preset_of,
)
