"""`unidist.Detector`: a finished model, in this process."""

import os
from dataclasses import dataclass

from PIL import Image

from unidist.data.images.decoding import load_image, upright_rgb
from unidist.data.labels import written_id
from unidist.distributed.host import restoring_environment
from unidist.errors import SourceError, suggest
from unidist.models import CONFIG, WEIGHTS
from unidist.models.tasks import SCORED_PER_IMAGE, Detect, unpacked_masks
from unidist.parsing.json_files import decode_json
from unidist.pipeline.model_folder import read_model
from unidist.pipeline.packages import require_detector
from unidist.pipeline.staleness import warn_if_stale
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

    @restoring_environment()  # Importing torch sets variables.
    def __init__(self, run: str | os.PathLike[str], dataset: str | None = None, device: str | None = None) -> None:
        source = locate(os.fspath(run))
        published = read_model(source)
        space = published.space
        if dataset is not None and dataset not in space.datasets:
            advice = suggest(dataset, space.datasets) or f" It has {', '.join(space.datasets)}."
            raise SourceError(run, f"this model has no data set '{dataset}'.{advice}")
        warn_if_stale(source)
        require_detector(alternative="")
        import torch

        from unidist.models.saved import ModelConfig, build_model

        config = decode_json(published.files[CONFIG], ModelConfig, published.folder / CONFIG, "a model's config")
        with torch.random.fork_rng(devices=[]):  # Building draws random weights, and the generator is the caller's.
            model = build_model(config, published.files[WEIGHTS], published.folder / WEIGHTS)
        self._model = model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()

        self._names_and_ids: list[tuple[str, int | str]]
        self.freebase: dict[int | str, str] = {}  # Open Images' ids of the labels, by the data set's ids
        if dataset is None:
            self._columns = list(range(len(space.classes)))
            self._names_and_ids = [(unified.name, index + 1) for index, unified in enumerate(space.classes)]
        else:
            labels = space.labels_of(dataset)
            self._columns = space.class_ids(labels)
            self._names_and_ids = [(label.name, written_id(label.id)) for label in labels]
            self.freebase = {written_id(label.id): label.freebase for label in labels if label.freebase}

    def __call__(self, picture: Image.Image | str | os.PathLike[str], threshold: float = 0.5) -> list[Detection]:
        from unidist.models.prediction import output_for

        image = upright_rgb(picture) if isinstance(picture, Image.Image) else load_image(locate(os.fspath(picture)))
        has_masks = self._model.architecture.masks
        found = Detect(self._columns, threshold, SCORED_PER_IMAGE, has_masks)([output_for(self._model, 0, image)])
        run_lengths = unpacked_masks([found]).to_pylist() if has_masks else None
        detections = []
        for row, label in enumerate(found["label"].tolist()):
            name, class_id = self._names_and_ids[label]
            mask = {"size": [image.height, image.width], "counts": run_lengths[row].decode()} if run_lengths else None
            detections.append(
                Detection(name, class_id, found["score"][row].item(), tuple(found["xywh"][row].tolist()), mask)
            )
        return detections
