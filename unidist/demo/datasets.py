"""Writing the demo's data sets, each in another format. The job sees these files and nothing else."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources

import numpy as np

from unidist.demo.scenes import SIDE, Scene, draw_scene
from unidist.parsing.json_files import json_bytes
from unidist.state.stage import fingerprint
from unidist.storage import Location

IMAGES = {"train": 300, "val": 50}

_Labelled = list[tuple[int, tuple[int, int, int, int]]]  # class position and xywh
_Split = dict[str, tuple[bytes, _Labelled]]  # by stem


def _coco(split: str, images: _Split, names: list[str]) -> dict[str, bytes]:
    boxes = [(image, *box) for image, (_, labelled) in enumerate(images.values(), start=1) for box in labelled]
    content = {
        "categories": [{"id": index, "name": name} for index, name in enumerate(names, start=1)],
        "images": [
            {"id": index, "file_name": f"{stem}.png", "width": SIDE, "height": SIDE}
            for index, stem in enumerate(images, start=1)
        ],
        "annotations": [
            {
                "id": index,
                "image_id": image,
                "category_id": label + 1,
                "bbox": xywh,
                "area": xywh[2] * xywh[3],
                "iscrowd": 0,
            }
            for index, (image, label, xywh) in enumerate(boxes, start=1)
        ],
    }
    return {f"images/{stem}.png": png for stem, (png, _) in images.items()} | {f"{split}.json": json_bytes(content)}


def _yolo(split: str, images: _Split, names: list[str]) -> dict[str, bytes]:
    files = {"data.yaml": f"names: [{', '.join(names)}]\n".encode()}
    for stem, (png, labelled) in images.items():
        files[f"images/{split}/{stem}.png"] = png
        files[f"labels/{split}/{stem}.txt"] = "".join(
            f"{label} {(x + w / 2) / SIDE:.6f} {(y + h / 2) / SIDE:.6f} {w / SIDE:.6f} {h / SIDE:.6f}\n"
            for label, (x, y, w, h) in labelled
        ).encode()
    return files


def _voc(split: str, images: _Split, names: list[str]) -> dict[str, bytes]:
    files = {f"ImageSets/Main/{split}.txt": "".join(f"{stem}\n" for stem in images).encode()}
    for stem, (png, labelled) in images.items():
        objects = "".join(
            f"  <object><name>{names[label]}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
            f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
            for label, (x, y, w, h) in labelled
        )
        files[f"JPEGImages/{stem}.png"] = png
        files[f"Annotations/{stem}.xml"] = (
            f"<annotation>\n  <filename>{stem}.png</filename>\n"
            f"  <size><width>{SIDE}</width><height>{SIDE}</height></size>\n{objects}</annotation>\n"
        ).encode()
    return files


@dataclass(frozen=True)
class _DemoSet:
    look: str
    layout: Callable[[str, _Split, list[str]], dict[str, bytes]]
    names: dict[str, str]  # what this set calls each kind of thing that it labels


_SETS = {
    "orchard": _DemoSet("grass", _coco, {"apple": "apple", "pear": "pear", "crate": "crate", "hazelnut": "nut"}),
    "market": _DemoSet(
        "awning", _yolo, {"crate": "box", "apple": "gala", "hazelnut": "hazelnut", "pear": "conference"}
    ),
    "shed": _DemoSet("planks", _voc, {"apple": "windfall", "crate": "bin", "steel nut": "nut"}),
}


def planted_classes() -> set[frozenset[tuple[str, str]]]:
    """The right answer, as sets of (data set, name)."""
    kinds = {kind for own in _SETS.values() for kind in own.names}
    return {frozenset((name, own.names[kind]) for name, own in _SETS.items() if kind in own.names) for kind in kinds}


def write_demo(folder: Location, seed: int, images: dict[str, int] = IMAGES) -> Location:
    """Write the data sets and their config, unless they are there, and return the config's file."""
    config = folder / "config.yaml"
    text = resources.files(__package__).joinpath("config.yaml").read_text()
    content = f"# Generated data, {fingerprint([seed, images])}\n{text}".encode()
    if config.is_file() and config.read() == content:
        return config
    config.delete()  # written last, so that it vouches for the rest
    for position, (name, own) in enumerate(_SETS.items()):
        random = np.random.default_rng([seed, position])
        for split, count in images.items():
            scenes = {f"{split}{index:04d}": _label(draw_scene(own.look, random), own) for index in range(count)}
            for file, data in own.layout(split, scenes, list(own.names.values())).items():
                (folder / name / file).write(data)
    config.write(content)
    return config


def _label(scene: Scene, own: _DemoSet) -> tuple[bytes, _Labelled]:
    png = io.BytesIO()
    scene.picture.save(png, "PNG")
    kinds = list(own.names)
    return png.getvalue(), [(kinds.index(kind), xywh) for kind, xywh in scene.things if kind in kinds]
