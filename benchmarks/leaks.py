"""How well, and how quickly, images of one scene are grouped.

python -m benchmarks.leaks planted DATA FOLDER         versions of everyday's photos, among all of everyday
python -m benchmarks.leaks families DATA FOLDER        what is grouped in the real families, with a sheet of each
python -m benchmarks.leaks time DATA FOLDER CHECKOUT   `check` against that of another checkout
python -m benchmarks.leaks growth FOLDER               `check` on ten times the images
"""

import json
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from benchmarks.timing import measure
from unidist.config import load_config
from unidist.data.checks.leaks import Leaks
from unidist.data.dataset import ReadOptions, read_datasets
from unidist.data.images.decoding import load_image
from unidist.storage import locate

FAMILIES = ("everyday", "helmets", "traffic", "cells")
PAIRS_EACH, SEED = 40, 11
Photo = tuple[Image.Image, np.ndarray]  # with its boxes' corners
random = np.random.default_rng(SEED)


def moved(photo: Photo, degrees=0.0, keeps=1.0, shear=0.0, size=None, mirrors=False, fill=0) -> Photo:
    """Turn and shear a photo, and cut out a window that keeps a share of each side."""
    image, boxes = photo
    whole, size = np.array(image.size), np.array(size or np.rint(np.array(image.size) * keeps), int)
    cos, sin = np.cos(angle := np.radians(degrees * random.choice([-1, 1]))), np.sin(angle)
    back = np.array([[cos, shear - sin], [sin, cos]]) * whole * keeps / size * [-1 if mirrors else 1, 1]
    shift = whole / 2 + random.uniform(-0.5, 0.5, 2) * whole * (1 - keeps) - back @ size / 2
    terms = np.column_stack([back, shift]).ravel().tolist()
    image = image.transform(
        tuple(size.tolist()), Image.Transform.AFFINE, terms, Image.Resampling.BICUBIC, fillcolor=(fill,) * 3
    )
    corners = (boxes[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 4, 2) - shift) @ np.linalg.inv(back).T
    return image, np.hstack([corners.min(axis=1).clip(0, size), corners.max(axis=1).clip(0, size)])


def painted(change: Callable[[Image.Image], Image.Image]) -> Callable[[Photo], Photo]:
    return lambda photo: (change(photo[0].copy()), photo[1])


def other_hue(image: Image.Image) -> Image.Image:
    hue, *rest = image.convert("HSV").split()
    turn = int(random.integers(60, 110))
    return Image.merge("HSV", [hue.point(lambda value: (value + turn) % 256), *rest]).convert("RGB")


def speckled(image: Image.Image) -> Image.Image:
    draw = random.random((image.height, image.width, 1))
    return Image.fromarray(np.where(draw < 0.04, 0, np.where(draw > 0.96, 255, image)).astype(np.uint8))


def captioned(image: Image.Image) -> Image.Image:
    ImageDraw.Draw(image).text((20, image.height // 3), "(c) photo library", "yellow", font_size=22, stroke_width=1)
    return image


def with_holes(image: Image.Image) -> Image.Image:
    for x, y in (random.random((5, 2)) * 0.9 * image.size).tolist():
        ImageDraw.Draw(image).rectangle((x, y, x + image.width / 13, y + image.height / 13), "black")
    return image


def letterboxed(photo: Photo) -> Photo:
    image, scale = photo[0], 352 / max(photo[0].size)
    margin = (352 - scale * np.array(image.size)) / 2
    return ImageOps.pad(image, (352, 352)), photo[1] * scale + np.tile(margin, 2)


def next_frame(photo: Photo) -> Photo:
    """The camera shakes and zooms, and the smallest object moves by a sixth of its width."""
    image, boxes = photo[0].copy(), photo[1].copy()
    if len(boxes):
        box = boxes[(boxes[:, 2:] - boxes[:, :2]).prod(axis=1).argmin()]
        thing = image.crop(box.tolist())
        box[::2] += thing.width / 6
        image.paste(thing, box[:2].astype(int).tolist())
    return moved((image, boxes), 3, 0.89, size=image.size)


def tile(photo: Photo, left: int, width: int) -> Photo:
    return photo[0].crop((left, 0, left + width, photo[0].height)), (photo[1] - [left, 0, left, 0]).clip(
        0, [width, np.inf] * 2
    )


VERSIONS: dict[str, Callable[[Photo], Photo]] = {
    "shrunk to 30%": lambda photo: (photo[0].resize([int(side * 0.3) for side in photo[0].size]), photo[1] * 0.3),
    "letterboxed": letterboxed,
    "turned by 24 degrees, on white": lambda photo: moved(photo, 24, fill=255),
    "sheared by 0.25": lambda photo: moved(photo, shear=-0.25),
    "cropped to 65% a side, and made square": lambda photo: moved(photo, keeps=0.65, size=(512, 512)),
    "gamma 1.8": painted(lambda image: image.point(lambda value: 255 * (value / 255) ** 1.8)),
    "contrast 1.7": painted(lambda image: ImageEnhance.Contrast(image).enhance(1.7)),
    "another hue": painted(other_hue),
    "sepia, in 8 levels": painted(
        lambda image: ImageOps.colorize(ImageOps.posterize(image.convert("L"), 3), "#210", "#fec")
    ),
    "8% salt and pepper": painted(speckled),
    "box blur of 7": painted(lambda image: image.filter(ImageFilter.BoxBlur(3))),
    "captioned": painted(captioned),
    "five holes": painted(with_holes),
    "mirrored, turned, cropped, hue and speckles": lambda photo: painted(lambda image: speckled(other_hue(image)))(
        moved(photo, 14, 0.75, size=(448, 448), mirrors=True)
    ),
    "next frame": next_frame,
}
TILES = {"tiles that share 20%, numbered": (0.2, True), "tiles that share 40%, unnumbered": (0.4, False)}


def config_of(data: Path, family: str, folder: Path) -> Path:
    config = folder / f"{family}.yaml"
    if not config.exists():
        datasets = sorted(each for each in (data / family).iterdir() if each.is_dir())
        measure(sys.executable, "-m", "unidist", "init", *datasets, "--output", config)
    return config


def leaks_of(config: Path) -> Leaks:
    told: list[Leaks] = []
    read_datasets(load_config(locate(config)).datasets, ReadOptions(on_groups=told.append))
    return told[0]


def write_set(folder: Path, boxes: dict[str, np.ndarray]) -> Path:
    """Describe the images that lie in a folder as one training split with a holdout, and return the config."""
    images = [{"id": number, "file_name": name} for number, name in enumerate(boxes)]
    annotations = [
        {"image_id": number, "category_id": 1, "bbox": [left, top, right - left, bottom - top]}
        for number, own in enumerate(boxes.values())
        for left, top, right, bottom in own.tolist()
        if min(right - left, bottom - top) > 2
    ]
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "thing"}]}
    (folder / "boxes.json").write_text(json.dumps(content))
    (folder / "set.yaml").write_text("datasets: {set: {train: boxes.json, val: {holdout: 0.2}}}")
    return folder / "set.yaml"


def planted(data: Path, folder: Path) -> None:
    configs = load_config(locate(config_of(data, "everyday", folder)), ["duplicates=warn"]).datasets
    datasets, _ = read_datasets(configs, ReadOptions("needed"))
    photos = [
        (
            split.image_file(row)[0],
            np.cumsum(split.boxes.xywh[split.boxes.image == row].reshape(-1, 2, 2), axis=1).reshape(-1, 4),
        )
        for dataset in datasets
        for split in dataset.splits.values()
        for row in range(len(split.images))
    ]
    photos.sort(key=lambda photo: str(photo[0]))
    kinds = dict(zip(random.permutation(len(photos)).tolist(), [*VERSIONS, *TILES] * PAIRS_EACH, strict=False))
    boxes, sources, pairs = {}, [], []
    with tempfile.TemporaryDirectory(dir=folder) as images:

        def add(source: int, corners: np.ndarray, name: str = "") -> Path:
            name = f"{name or random.bytes(8).hex()}.jpg"
            boxes[name] = corners
            sources.append(source)
            return Path(images) / name

        for source, (file, corners) in enumerate(photos):
            if (kind := kinds.get(source)) not in TILES:
                add(source, corners).symlink_to(file.path)
            if kind in VERSIONS:
                image, corners = VERSIONS[kind]((load_image(file), corners))
                image.save(add(source, corners), quality=70)
            elif kind in TILES:
                photo, (share, is_numbered) = (load_image(file), corners), TILES[kind]
                width = int(photo[0].width / (2 - share))
                for column, left in enumerate((0, photo[0].width - width)):
                    image, corners = tile(photo, left, width)
                    image.save(add(source, corners, f"scan{source}_0_{column}" if is_numbered else ""), quality=85)
            if kind:
                pairs.append((kind, len(sources) - 2))
        group = leaks_of(write_set(Path(images), boxes)).separation.groups.of_image
    found = Counter(kind for kind, row in pairs if group[row] == group[row + 1])
    for kind in (*VERSIONS, *TILES):
        print(f"| {kind} | {found[kind]} |")
    is_mixed = np.isin(group, group[np.array(sources) != np.array(sources)[group]])
    print(f"Found {found.total()} of {len(pairs)} pairs: {found.total() / len(pairs):.1%}.")
    print(f"Grouped with another photo: {is_mixed.sum()} of {len(group)} images, {is_mixed.mean():.2%}.")


def families(data: Path, folder: Path) -> None:
    for family in FAMILIES:
        leaks = leaks_of(config_of(data, family, folder))
        pool, group = leaks.separation.pool, leaks.separation.groups.of_image[leaks.rows]
        sizes = Counter(group.tolist()).values()
        print(f"{family}: {sum(sizes)} of {len(pool)} images in {len(sizes)} groups, the largest of {max(sizes)}.")
        print(" ", dict(Counter(pool.origin(row)[0].dataset for row in leaks.rows)), leaks.summary(locate(folder)))
        cells = [row for own in np.unique(group) for row in (*leaks.rows[group == own], None)]
        sheet = Image.new("RGB", (15 * 128, -(-len(cells) // 15) * 100), "white")
        for number, row in enumerate(cells):
            if row is not None:
                sheet.paste(load_image(pool.file(row)).resize((126, 98)), (number % 15 * 128, number // 15 * 100))
        sheet.save(folder / f"{family}.png")


def cpu_seconds(config: Path, checkout: Path) -> np.ndarray:
    """Return the CPU time of a first `check` by a checkout's code, and of a later one."""
    with tempfile.TemporaryDirectory() as output:
        command = sys.executable, "-P", "-m", "unidist", "check", config, f"output={output}"
        return np.array(
            [measure(*command, PYTHONPATH=str(checkout), UNIDIST_CACHE=output).cpu_seconds for _ in range(2)]
        )


def time(data: Path, folder: Path, checkout: Path) -> None:
    for family in FAMILIES:
        config = config_of(data, family, folder)
        before, now = cpu_seconds(config, checkout), cpu_seconds(config, Path.cwd())
        print(
            f"| {family} |",
            *(f"{new:.1f} / {old:.1f} = {new / old:.2f} |" for new, old in zip(now, before, strict=True)),
        )


def growth(folder: Path) -> None:
    """Each image is noise at three scales, and every twentieth is a mirrored crop of the one before."""
    boxes, seconds = {}, []
    with tempfile.TemporaryDirectory(dir=folder) as images:
        for count in (2_000, 20_000):
            for number in range(len(boxes), count):
                if number % 20 != 19:
                    layers = (
                        Image.fromarray(random.integers(85, size=(cells, cells), dtype=np.uint8))
                        for cells in (6, 16, 40)
                    )
                    image = Image.fromarray(
                        sum(np.asarray(each.resize((320, 240), Image.Resampling.BILINEAR)) for each in layers)
                    )
                else:
                    image = ImageOps.mirror(image.crop((30, 20, 290, 220)))
                image.save(Path(images) / f"{number}.jpg")
                boxes[f"{number}.jpg"] = np.array([[20, 20, 80, 80]])
            config = write_set(Path(images), boxes)
            seconds.append(cpu_seconds(config, Path.cwd()))
            print(f"{count} images: {seconds[-1][0]:.1f} CPU s at first, and {seconds[-1][1]:.1f} later.")
    print("Ratios: {:.1f} and {:.1f}.".format(*seconds[1] / seconds[0]))


if __name__ == "__main__":
    paths = [Path(argument).absolute() for argument in sys.argv[2:]]
    paths[min(1, len(paths) - 1)].mkdir(parents=True, exist_ok=True)
    {"planted": planted, "families": families, "time": time, "growth": growth}[sys.argv[1]](*paths)
