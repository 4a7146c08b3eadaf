"""Drawing the demo's images: five kinds of thing, in three looks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 96
_OVERSAMPLING = 2
_CELLS = 3  # Things sit in the cells of a grid, so that none hides another.

Colour = tuple[int, int, int]
THINGS: dict[str, Colour] = {
    "apple": (210, 45, 40),
    "pear": (170, 205, 50),
    "crate": (225, 165, 85),
    "hazelnut": (110, 60, 30),
    "steel nut": (120, 165, 230),
}
LOOKS: dict[str, Colour] = {"grass": (85, 125, 90), "awning": (150, 135, 145), "planks": (115, 110, 100)}


@dataclass(frozen=True)
class Scene:
    image: Image.Image
    things: list[tuple[str, tuple[int, int, int, int]]]  # kind and xywh


def draw_scene(look: str, random: np.random.Generator, shares: Sequence[float] | None = None) -> Scene:
    """Draw three to six things on a background. `shares` says how often each of the `THINGS` comes, if not equally."""
    image = _background(look, random).resize((SIDE * _OVERSAMPLING,) * 2)
    pen = ImageDraw.Draw(image)
    cell = SIDE // _CELLS
    things = []
    for place in random.choice(_CELLS**2, random.integers(3, 7), replace=False):
        kind = str(random.choice(list(THINGS), p=shares))
        width, height = (random.integers(19, 28) + random.integers(-2, 3, 2)).tolist()
        x = int(place % _CELLS * cell + random.integers(cell - width))
        y = int(place // _CELLS * cell + random.integers(cell - height))
        red, green, blue = np.clip(THINGS[kind] + random.normal(0, 14, 3), 0, 255).astype(int).tolist()
        _draw_thing(pen, kind, (x, y, width, height), (red, green, blue))
        things.append((kind, (x, y, width, height)))
    image = image.reduce(_OVERSAMPLING)
    if look == "planks":
        image = image.filter(ImageFilter.GaussianBlur(0.6))
    return Scene(image, things)


def _background(look: str, random: np.random.Generator) -> Image.Image:
    across = np.arange(SIDE) + random.integers(SIDE)
    pattern = {
        "grass": random.normal(0, 14, (SIDE, SIDE)),
        "awning": np.tile(np.where(across // 8 % 2, 16, -16), (SIDE, 1)),
        "planks": np.tile(np.where(across % 16 < 2, -35, 5), (SIDE, 1)).T,
    }[look]
    light = random.normal(0, 12) + random.normal(0, 8, 3)
    return Image.fromarray(np.clip(LOOKS[look] + light + pattern[..., None], 0, 255).astype(np.uint8))


def _draw_thing(pen: ImageDraw.ImageDraw, kind: str, xywh: tuple[int, int, int, int], colour: Colour) -> None:
    x, y, width, height = (value * _OVERSAMPLING for value in xywh)

    def points(*fractions: tuple[float, float]) -> list[tuple[float, float]]:
        return [(x + across * width, y + down * height) for across, down in fractions]

    dark = (40, 35, 30)
    match kind:
        case "apple":
            pen.ellipse(points((0, 0), (1, 1)), colour)
            pen.line(points((0.5, 0), (0.5, 0.25)), dark, 3)
        case "pear":
            pen.ellipse(points((0, 0.35), (1, 1)), colour)
            pen.polygon(points((0.5, 0), (0.9, 0.55), (0.1, 0.55)), colour)
        case "crate":
            pen.rectangle(points((0, 0), (1, 1)), colour)
            pen.line(points((0, 0), (1, 1)), dark, 2)
        case "hazelnut":
            pen.polygon(points((0.5, 1), (0, 0.5), (0.15, 0), (0.85, 0), (1, 0.5)), colour)
        case "steel nut":
            pen.polygon(points((0, 0.5), (0.25, 0), (0.75, 0), (1, 0.5), (0.75, 1), (0.25, 1)), colour)
            pen.ellipse(points((0.32, 0.32), (0.68, 0.68)), dark)
