"""`unidist score` against hotcoco, from files to figures, on generated results with 100 detections an image:

python -m benchmarks.scoring FOLDER

FOLDER keeps the generated files, about 1 GB.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from benchmarks import planted
from benchmarks.timing import REPEATS, measure, median

CASES = {"boxes-5000": ("bbox", 5000, 80), "boxes-30000": ("bbox", 30_000, 365), "masks-5000": ("segm", 5000, 80)}
FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")

YARDSTICK = """
import sys
from hotcoco import COCO, COCOeval
truth = COCO(sys.argv[1])
evaluation = COCOeval(truth, truth.load_res(sys.argv[2]), sys.argv[3])
evaluation.run()
print(list(map(float, evaluation.stats)))
"""


# Runs the program in its first argument twice, and prints how long the second time took.
WARM = """
import contextlib, io, sys, time
program = sys.argv.pop(1)
for _ in range(2):
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
        exec(program, {})
print(time.perf_counter() - start)
"""


def oval(xywh: list[float]) -> list[list[float]]:
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    return [
        (xywh[:2] + (np.column_stack([np.cos(angles), np.sin(angles)]) + 1) / 2 * xywh[2:]).round(2).ravel().tolist()
    ]


def write_case(folder: Path) -> None:
    kind, images, classes = CASES[folder.name]
    planted.DETECTIONS_PER_IMAGE = 100
    kinds, random = np.arange(classes), np.random.default_rng(0)
    objects = planted.draw_objects(planted.World({"set": kinds}, {"set": images}), "set", random)
    truth, results = planted.truth_file(objects, kinds, images), planted.result_file(objects, kinds, images, random)
    if kind == "segm":
        for record in truth["annotations"]:
            record["segmentation"] = oval(record["bbox"])
        for result in results:
            (packed,) = coco_mask.frPyObjects(oval(result.pop("bbox")), planted.SIDE, planted.SIDE)
            result["segmentation"] = packed | {"counts": packed["counts"].decode()}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "truth.json").write_text(json.dumps(truth))
    (folder / "results.json").write_text(json.dumps(results))


def compare(folder: Path) -> None:
    kind, files = CASES[folder.name][0], [folder / "truth.json", folder / "results.json"]
    if not files[1].exists():
        subprocess.run([sys.executable, "-m", "benchmarks.scoring", "--write", folder], check=True)
    # A cache that cannot be written makes each run parse the truth, as hotcoco does.
    os.environ["UNIDIST_CACHE"] = os.devnull
    ours = [sys.executable, "-c", "from unidist.cli import main; main()", "score", *files, "--json"]
    ours += ["--masks"] if kind == "segm" else []
    theirs = [sys.executable, "-c", YARDSTICK, *files, kind]
    found = json.loads(subprocess.check_output(ours, stderr=subprocess.DEVNULL))  # This also compiles the kernels.
    expected = json.loads(subprocess.check_output(theirs).splitlines()[-1])
    difference = max(abs(found[name] - value) for name, value in zip(FIGURES, expected, strict=True))
    runs = [(measure(*ours), measure(*theirs)) for _ in range(REPEATS)]
    unidist, hotcoco = (median(list(usages)) for usages in zip(*runs, strict=True))
    print(f"== {folder.name}: the figures differ by {difference:.0e}")
    print(f"whole command: unidist {unidist}; hotcoco {hotcoco}; ratio {unidist.seconds / hotcoco.seconds:.2f}")
    our_seconds = statistics.median(warm_seconds(ours) for _ in range(REPEATS))
    their_seconds = statistics.median(warm_seconds(theirs) for _ in range(REPEATS))
    ratio = our_seconds / their_seconds
    print(f"after start-up: unidist {our_seconds:.2f} s; hotcoco {their_seconds:.2f} s; ratio {ratio:.2f}")


def warm_seconds(command: list) -> float:
    return float(subprocess.check_output([*command[:2], WARM, *command[2:]], stderr=subprocess.DEVNULL).split()[-1])


if __name__ == "__main__":
    if sys.argv[1] == "--write":
        write_case(Path(sys.argv[2]))
    else:
        for case in sys.argv[2:] or CASES:
            compare(Path(sys.argv[1]) / case)
