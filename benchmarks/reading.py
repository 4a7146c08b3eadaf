"""Reading a COCO file of 10 million boxes, against pycocotools, which needs about 9 GB for it:

python -m benchmarks.reading FOLDER

FOLDER keeps the generated file, 1.3 GB, and the cache.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.planted import SIDE, long_tail, random_boxes
from benchmarks.timing import REPEATS, measure, median

IMAGES, BOXES, CLASSES, BATCH = 1_500_000, 10_000_000, 500, 500_000

YARDSTICK = "import sys; from pycocotools.coco import COCO; COCO(sys.argv[1])"


def write_file(file: Path) -> None:
    random = np.random.default_rng(0)
    draft = file.with_suffix(".draft")
    images = [{"id": i, "file_name": f"{i:012d}.jpg", "width": SIDE, "height": SIDE} for i in range(IMAGES)]
    categories = [{"id": label, "name": f"label {label}"} for label in range(CLASSES)]
    with draft.open("w") as text:
        text.write(json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": [')
        for start in range(0, BOXES, BATCH):
            image = np.sort(random.integers(start, start + BATCH, BATCH)) * IMAGES // BOXES
            columns = image, long_tail(np.arange(CLASSES), BATCH, random), random_boxes(BATCH, random).round(2)
            records = [
                {"id": n, "image_id": i, "category_id": k, "bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0}
                for n, (i, k, box) in enumerate(zip(*(column.tolist() for column in columns), strict=True), start)
            ]
            text.write((", " if start else "") + json.dumps(records)[1:-1])
        text.write("]}")
    draft.rename(file)


def compare(folder: Path) -> None:
    file = folder / "boxes.json"
    config = folder / "config.yaml"
    cache = folder / "cache"
    folder.mkdir(parents=True, exist_ok=True)
    if not file.exists():
        subprocess.run([sys.executable, "-m", "benchmarks.reading", "--write", file], check=True)
    config.write_text("datasets: {large: {train: {annotations: boxes.json}}}")
    command = [sys.executable, "-m", "unidist", "check", config, "--json"]
    shutil.rmtree(cache, ignore_errors=True)
    first = measure(*command, UNIDIST_CACHE=str(cache))
    theirs = measure(sys.executable, "-c", YARDSTICK, file)
    again = median([measure(*command, UNIDIST_CACHE=str(cache)) for _ in range(REPEATS)])

    report = json.loads(subprocess.check_output(["env", f"UNIDIST_CACHE={cache}", *command]))
    found = report["datasets"]["large"]["train"]
    print(f"{file.stat().st_size / 1e9:.2f} GB: {found['images']} images, {sum(found['boxes'].values())} boxes")
    print(f"pycocotools: {theirs}\nunidist check: {first}\nagain: {again}")
    print(f"ratio: {first.seconds / theirs.seconds:.2f} in time, {first.gigabytes / theirs.gigabytes:.2f} in memory")


if __name__ == "__main__":
    if sys.argv[1] == "--write":
        write_file(Path(sys.argv[2]))
    else:
        compare(Path(sys.argv[1]))
