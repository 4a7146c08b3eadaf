"""Pack what it takes to try the GPU path on a machine that has its own torch, and no network.

Usage: gpu_bundle.py PACKAGES BUNDLE.tar.xz

PACKAGES lists what that machine has, as `pip list` or `pip freeze` prints it. The bundle holds this checkout, and
the installed packages that it lacks or has too old. Unpack it there, on the same version of Python, and run
`sh check.sh`.
"""

import io
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from importlib import metadata, resources
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
# No check here needs these, and they would not fit beside Ray.
LEFT_OUT = {"av", "boto3", "onnx", "onnxruntime", "optuna", "ortools", "ray"}
# Ray without its dashboard, and what detectron2 imports.
BESIDES = ("ray[train]", "cloudpickle", "fvcore", "iopath", "omegaconf", "pytest")
UNUSED = ("ray/jars/", "ray/rllib/", "ray/dashboard/client/", "ray/serve/", "ray/llm/", "ray/thirdparty_files/aiohttp")
PARTS = ("unidist", "benchmarks", "tests/support.py", "tests/devices", "tests/models/family.py", "pyproject.toml")
CHECK = """set -ex
cd "$(dirname "$0")"
export PYTHONPATH="$PWD:$PWD/packages" PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1 UNIDIST_TEST_DEVICE="${1:-cuda}"
python3 -m pytest --noconftest tests/devices/test_cuda.py
for precision in float32 bfloat16; do
    python3 -m benchmarks.throughput images --device "$UNIDIST_TEST_DEVICE" --precision $precision
done
[ "$UNIDIST_TEST_DEVICE" = cpu ] || python3 -m benchmarks.gpu images dense detr rt_detr_v2 cascade_rcnn
"""

Versions = dict[str, str | None]  # by package; None if any will do


def lacking(requirement: Requirement, present: Versions) -> Iterator[metadata.Distribution]:
    """Yield a distribution and all that it requires, but for those that are `present`. They are then added to those."""
    name = canonicalize_name(requirement.name)
    if name in present and ((version := present[name]) is None or requirement.specifier.contains(version, True)):
        return
    present[name] = None
    yield (distribution := metadata.distribution(name))
    for needed in requirements(distribution, requirement.extras):
        yield from lacking(needed, present)


def requirements(distribution: metadata.Distribution, extras: set[str]) -> Iterator[Requirement]:
    for needed in map(Requirement, distribution.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in {"", *extras}):
            yield needed


def to_bundle(listing: str) -> list[metadata.Distribution]:
    rows = (line.split() for line in listing.replace("==", " ").splitlines() if line.strip())
    present: Versions = {
        canonicalize_name(name): rest[0] if rest and rest[0][0].isdigit() else None for name, *rest in rows
    }
    ours = (each for each in requirements(metadata.distribution("unidist-ray"), {"train"}) if each.name not in LEFT_OUT)
    return [each for needed in (*ours, *map(Requirement, BESIDES)) for each in lacking(needed, present)]


def package_files(listing: str) -> Iterator[tuple[str, Path]]:
    for distribution in to_bundle(listing):
        for file in distribution.files or ():
            if not str(file).startswith(("..", *UNUSED)) and file.suffix != ".pyc" and Path(file.locate()).is_file():
                yield str(file), Path(file.locate())
    folder = Path(str(resources.files("detectron2")))
    yield from ((str(source.relative_to(folder.parent)), source) for source in folder.rglob("*.py"))


def write_bundle(listing: str, target: Path) -> None:
    tracked = subprocess.check_output(["git", "ls-files", *PARTS], cwd=ROOT, text=True).splitlines()
    with tarfile.open(target, "x:xz", dereference=True) as bundle:
        for name in tracked:
            bundle.add(ROOT / name, name)
        for name, file in package_files(listing):
            bundle.add(file, f"packages/{name}")
        # detectron2's extension is built for one torch. It is imported, and our models call none of it.
        for name, text in {"packages/detectron2/_C.py": "", "check.sh": CHECK}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            bundle.addfile(entry, io.BytesIO(text.encode()))


if __name__ == "__main__":
    listing, target = map(Path, sys.argv[1:])
    write_bundle(listing.read_text(), target)
    print(f"{target}: {target.stat().st_size / 2**20:.1f} MiB")
