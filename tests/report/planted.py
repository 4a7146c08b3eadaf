"""Data sets of coloured squares, with result files that say exactly what each label's head finds."""

import numpy as np
from PIL import Image

from tests.support import coco, write

HOSTILE = [
    '</script><img src=x onerror="document.title=1">',
    "=HYPERLINK(1)",
    "[red]$x$ {{7*7}} \x1b[2J ../é\u2028\U0001f34e",
    "*no: [a, 'b'] #c \\n\n- \x85 ${d}",
]

# It has a doubtful merge, a sure one of four labels, namesakes that differ, and a parent.
FARM = {
    "a": {"rare": [0], "apple": [1], "nut": [2], "animal": [4, 5, 6], "aeroplane": [7]},
    "b": {"scarce": [0], "gala": [1], "nut": [3], "cat": [4], "airplane": [8]},
    "c": {"windfall": [1], "dog": [5]},
    "d": {"pippin": [1]},
}


def write_sets(folder, sets):
    """Return the config. `sets` gives each label its kinds of thing; a kind is a colour, and a head finds its kinds.

    Every set has the same images: twelve of each kind, but three of the kind 0.
    """
    count = 1 + max(kind for labels in sets.values() for kinds in labels.values() for kind in kinds)
    things = [(1 + 12 * (kind // 25) + copy, kind) for kind in range(count) for copy in range(12 if kind else 3)]
    images = things[-1][0]

    def box(kind):
        return [2 + kind % 5 * 20, 2 + kind % 25 // 5 * 20, 16, 16]

    for image in range(1, images + 1):
        canvas = Image.new("RGB", (100, 100), "grey")
        for kind in (kind for home, kind in things if home == image):
            canvas.paste(colour(kind), (*box(kind)[:2], *(side + 16 for side in box(kind)[:2])))
        canvas.save(folder / f"{image}.png")
    for name, labels in sets.items():
        label_of = {kind: label for label, kinds in enumerate(labels.values(), start=1) for kind in kinds}
        boxes = [(image, label_of[kind], box(kind)) for image, kind in things if kind in label_of]
        write(folder / f"{name}.json", coco(list(labels), boxes, images))
        found = [{"image_id": image, "category_id": label, "bbox": xywh, "score": 0.9} for image, label, xywh in boxes]
        write(folder / f"{name}_head.json", found)
    heads = {name: f"{name}_head.json" for name in sets}
    datasets = {name: {"val": {"annotations": f"{name}.json", "images": "."}, "predictions": heads} for name in sets}
    return write(folder / "c.yaml", {"output": "run", "datasets": datasets, "unify": {"cost": "map", "actors": 0}})


def colour(kind):
    return tuple(np.random.default_rng(kind).integers(256, size=3).tolist())
