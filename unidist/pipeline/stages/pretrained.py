"""`train.model`: someone's trained detector, as a model of ours whose classes are the data set `pretrained`."""

from unidist.data.labels import Label
from unidist.labelspace.space import label_space_bytes, partitioned_space, read_label_space
from unidist.models import MODEL_FILES
from unidist.models.family import PretrainedReader
from unidist.pipeline.packages import require_packages
from unidist.pipeline.results import LABEL_SPACE
from unidist.pipeline.stages.models import ModelStage, keeping_torch_generator
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import Stage, checksum, fingerprint
from unidist.storage import Location
from unidist.training.settings import PRETRAINED, TrainConfig


def pretrained_model(workspace: Workspace, settings: TrainConfig) -> ModelStage:
    """Return the model to start from. It is kept in the output, so no worker and no resumed run needs the hub."""
    stage = _stage(workspace, settings)
    if not stage.done:
        labels = _trained_labels(settings)
        from unidist.models.rows import merge_rows
        from unidist.models.saved import save_model

        with keeping_torch_generator():
            model = _reader(settings).load(str(settings.model), _image_size(settings), settings.tuned)
            save_model(merge_rows(model, [(int(label.id),) for label in labels]), stage.folder)
        (stage.folder / LABEL_SPACE).write(label_space_bytes(partitioned_space(labels)))
        stage.commit([*MODEL_FILES, LABEL_SPACE])
    return ModelStage(stage, read_label_space(stage.folder / LABEL_SPACE))


def pretrained_labels(workspace: Workspace, settings: TrainConfig) -> list[Label]:
    """Return the model's classes: from the output if it has the model, whichever preset `auto` stands for there."""
    for preset in ("small", "full"):
        if (stage := _stage(workspace, settings.model_copy(update={"preset": preset}))).done:
            return list(read_label_space(stage.folder / LABEL_SPACE).labels)
    return _trained_labels(settings)


def _stage(workspace: Workspace, settings: TrainConfig) -> Stage:
    assert settings.model is not None
    model = model_digest(settings.model)
    return workspace.stage(PRETRAINED, version=1, model=model, size=_image_size(settings), tuned=settings.tuned)


def _reader(settings: TrainConfig) -> PretrainedReader:
    reader = settings.pretrained_family.pretrained
    assert reader is not None
    return reader


def _image_size(settings: TrainConfig) -> int | None:
    """Return the image size to load the model with, or None for its own."""
    return settings.image_size or (None if settings.preset == "full" else _reader(settings).small_image_size)


def _trained_labels(settings: TrainConfig) -> list[Label]:
    require_packages(settings.pretrained_family.packages)
    return [Label(PRETRAINED, str(row), name) for row, name in _reader(settings).classes(str(settings.model)).items()]


def model_digest(model: str | Location) -> str:
    """Stands for a pretrained model in fingerprints: its name on the hub, or its files' content."""
    if isinstance(model, str):
        return model
    return fingerprint({name: checksum((model / name).read()) for name in sorted(model.files()) if "/" not in name})
