"""`unidist.Detector`: a finished model, in this process."""

import os
from dataclasses import dataclass

from PIL import Image

from unidist.data.images.decoding import load_image, upright_rgb
from unidist.data.labels import written_id
from unidist.errors import InputError, suggest
from unidist.labelspace import space as space_file
from unidist.labelspace.space import read_label_space
from unidist.models import CONFIG, MODEL
from unidist.models.tasks import SCORED_PER_IMAGE, Detect, unpacked_masks
from unidist.pipeline.packages import require_packages
from unidist.storage import locate


@dataclass(frozen=True)
class Detection:
    name: str
    id: int | str
    """The unified class's position plus one, as in `unidist export`; or the data set's own id."""
    score: float
    box: tuple[float, float, float, float]
    """x, y, width and height, in pixels of the upright image."""
    mask: dict[str, object] | None
    """COCO's run lengths, if the model has masks."""


class Detector:
    """A run's model. Calling it with an image, or an image's address, returns the detections, best first.

    Args:
        run: a run's output or a model's folder, on disk or on S3.
        dataset: answer in this data set's own labels, not in the unified ones.
        device: as torch names them. The default is a GPU if there is one.
    """

    def __init__(self, run: str | os.PathLike[str], dataset: str | None = None, device: str | None = None) -> None:
        folder = locate(os.fspath(run))
        folder = folder if (folder / CONFIG).is_file() else folder / MODEL
        if not (folder / CONFIG).is_file():
            raise InputError(f"{run}: there is no model here. Give the output of a finished `unidist run`.")
        space = read_label_space(folder / space_file.FILE)
        if dataset is not None and dataset not in space.datasets:
            advice = suggest(dataset, space.datasets) or f" It has {', '.join(space.datasets)}."
            raise InputError(f"{run}: this model has no data set '{dataset}'.{advice}")
        require_packages(("torch", "detectron2", "timm"), "")
        import torch

        from unidist.models.saved import load_model

        self._model = load_model(folder).to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
        self._columns = list(range(len(space.classes)))
        self._labels: list[tuple[str, int | str]] = [(own.name, at + 1) for at, own in enumerate(space.classes)]
        self.freebase: dict[int | str, str] = {}  # Open Images' ids of the labels, by their own
        if dataset is not None:
            labels = space.labels_of(dataset)
            self._columns, self._labels = space.class_ids(labels), [(own.name, written_id(own.id)) for own in labels]
            self.freebase = {written_id(own.id): own.freebase for own in labels if own.freebase}

    def __call__(self, picture: Image.Image | str | os.PathLike[str], threshold: float = 0.5) -> list[Detection]:
        from unidist.models.prediction import output_for

        picture = upright_rgb(picture) if isinstance(picture, Image.Image) else load_image(locate(os.fspath(picture)))
        has_masks = self._model.architecture.masks
        found = Detect(self._columns, threshold, SCORED_PER_IMAGE, has_masks)([output_for(self._model, 0, picture)])
        texts = unpacked_masks([found]).to_pylist() if has_masks else [None] * len(found["score"])
        masks = (text and {"size": [picture.height, picture.width], "counts": text.decode()} for text in texts)
        columns = (found[name].tolist() for name in ("label", "score", "xywh"))
        return [
            Detection(self._labels[label][0], self._labels[label][1], score, tuple(box), mask)
            for label, score, box, mask in zip(*columns, masks, strict=True)
        ]
