"""A third family, written from "Adding a family" in docs/architecture.md: each cell of a grid predicts one box."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from unidist.models.architecture import Architecture, Count
from unidist.models.family import Family, TrainingDefaults
from unidist.models.protocol import IGNORED, POSITIVE, Model

STRIDE = 16


@dataclass(frozen=True)
class ToyArchitecture(Architecture):
    image_size: Count
    width: Count
    family: str = "toy"


class Toy(Model):
    def __init__(self, architecture, classes):
        super().__init__()
        self.architecture = architecture
        self.register_buffer("mean", torch.full((3, 1, 1), 128.0))
        self.register_buffer("deviation", torch.full((3, 1, 1), 64.0))
        self.backbone = nn.Conv2d(3, architecture.width, STRIDE, STRIDE)
        self.classifier = nn.Linear(architecture.width, classes)
        self.sides = nn.Linear(architecture.width, 4)

    @property
    def classes(self):
        return len(self.classifier.bias)

    def is_classifier(self, name):
        return name.startswith("classifier.")

    def predict_batch(self, pixels):
        grid = self.backbone((pixels - self.mean) / self.deviation).relu()
        ones = torch.ones_like(grid[0, 0])
        centres = STRIDE * (torch.stack([ones.cumsum(1), ones.cumsum(0)], dim=2).flatten(0, 1) - 0.5)
        cells = grid.flatten(2).transpose(1, 2)
        sides = STRIDE * functional.softplus(self.sides(cells))
        corners = torch.cat([centres - sides[..., :2], centres + sides[..., 2:]], dim=2)
        return corners, self.classifier(cells)[:, :, None]

    def forward(self, examples):
        of_class, of_box = zip(*map(self._losses, examples), strict=True)
        return {"class": torch.stack(of_class), "box": torch.stack(of_box), "decay": self.sides.bias.square().sum()}

    def _losses(self, example):
        (corners,), (logits,) = self.predict_batch(example.pixels[None])
        cells = torch.cdist(example.corners, corners.detach()).argmin(dim=1)
        classes = torch.full((len(corners),), self.classes).index_put((cells,), example.classes)
        roles = example.roles(classes, corners.detach())
        of_class = functional.binary_cross_entropy_with_logits(
            logits[:, 0], (roles == POSITIVE).float(), (roles != IGNORED).float()
        )
        return of_class, (corners[cells] - example.corners).abs().sum() / STRIDE


FAMILY = Family(
    title="the toy",
    packages=("torch",),
    settings=(),
    architecture=ToyArchitecture,
    losses=("class", "box", "decay"),
    defaults=lambda settings, architecture: TrainingDefaults(2, 1, 0.01, epochs=1, step_limits=(3, 3)),
    new_architecture=lambda settings: ToyArchitecture(settings.image_size or 64, width=8),
    new_model=lambda architecture, classes, weights: Toy(architecture, classes),
)
