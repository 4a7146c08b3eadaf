"""Examples whose classes and biases are known."""

import io
from itertools import product

import numpy as np
from PIL import Image, ImageEnhance

from tests.support import write


def biased_examples(domains, per_class=16, seed=0):
    """Two axes tell three classes apart. Each domain has its own offset on the others, where noise is large."""
    random, found = np.random.default_rng(seed), {}
    centres = np.array([[0, 0], [2.5, 0], [0, 2.5]])
    for domain in domains:
        classes = np.repeat(np.arange(3), per_class)
        useful = centres[classes] + random.normal(0, 0.6, (len(classes), 2))
        nuisance = random.normal(0, 3, 6) + random.normal(0, 3, (len(classes), 6))
        found[domain] = np.hstack([useful, nuisance]), np.array(["ant", "bee", "cat"])[classes]
    return found


def stacked(examples):
    """X, centred and with a mean squared length of 1; y; and the domains."""
    features, classes = map(np.concatenate, zip(*examples.values(), strict=True))
    features -= features.mean(axis=0)
    domains = np.concatenate([[name] * len(rows) for name, (rows, _) in examples.items()])
    return features / np.sqrt(np.square(features).sum(axis=1).mean()), classes, domains


def drawing(seed, colour="red"):
    """Blotches that no other seed gives, tinted."""
    blotches = np.random.default_rng(seed).integers(0, 120, (6, 6, 3), np.uint8)
    blotches[..., ("red", "green", "blue").index(colour)] += 130
    return Image.fromarray(blotches).resize((96, 96), Image.Resampling.BICUBIC)


def jpeg(image, size=96):
    buffer = io.BytesIO()
    image.resize((size, size)).save(buffer, "JPEG", quality=70)
    return buffer.getvalue()


def write_features(folder):
    """Return the config of a sweep over four domains, with `shop` standing in for the web."""
    (folder / "features").mkdir()
    for name, (features, classes) in biased_examples(["farm", "lab", "shop", "wild"]).items():
        np.savez(folder / "features" / f"{name}.npz", X=features, y=classes)
    settings = {
        "output": "out",
        "examples": {"features": "features"},
        "web": {"domain": "shop"},
        "unseen": ["wild"],
        "features": {"normalise": "none"},
        "search": {"trace": [10, 100], "ratio": [0.1, 1], "neighbours": 5, "wave": 3},
    }
    return write(folder / "sweep.yaml", settings)


def write_images(folder):
    """Two domains of red and blue images."""
    for number, ((domain, light), name) in enumerate(list(product([("day", 1), ("dusk", 0.7)], ["red", "blue"])) * 8):
        (folder / domain / name).mkdir(parents=True, exist_ok=True)
        ImageEnhance.Brightness(drawing(number, name)).enhance(light).save(folder / domain / name / f"{number}.png")
    return folder
