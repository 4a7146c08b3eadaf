"""Pack what it takes to try the GPU path on a machine that has its own torch, and no network.

Usage: gpu_bundle.py PACKAGES BUNDLE.tar.xz

PACKAGES lists what that machine has, as `pip list` or `pip freeze` prints it. The bundle holds this checkout, and
the installed packages that it needs besides. Unpack it there, on the same version of Python, and run `sh check.sh`.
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
# What training imports. OR-Tools and boto3 would not fit beside Ray, and no check here needs them.
NEEDED = (
    *("defusedxml", "diskcache", "fvcore", "iopath", "msgspec", "omegaconf", "pycocotools", "pydantic", "pytest"),
    *("ray[train]", "rustworkx", "tenacity", "tensorboardX", "timm", "transformers", "typer"),
)
UNUSED = ("ray/jars/", "ray/rllib/", "ray/dashboard/client/", "ray/serve/", "ray/llm/", "ray/thirdparty_files/aiohttp")
PARTS = ("unidist", "benchmarks", "tests/support.py", "tests/devices", "tests/models/family.py", "pyproject.toml")
CHECK = """set -ex
cd "$(dirname "$0")"
export PYTHONPATH="$PWD:$PWD/packages" PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1 UNIDIST_TEST_DEVICE="${1:-cuda}"
python3 -m pytest --noconftest tests/devices/test_cuda.py
for precision in float32 bfloat16; do
    python3 -m benchmarks.throughput images --device "$UNIDIST_TEST_DEVICE" --precision $precision
done
"""


def lacking(requirement: Requirement, present: set[str]) -> Iterator[metadata.Distribution]:
    """Yield a distribution and all that it requires, but for those that are `present`. They are then added to those."""
    if (name := canonicalize_name(requirement.name)) in present:
        return
    present.add(name)
    yield (distribution := metadata.distribution(name))
    for needed in map(Requirement, distribution.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in {"", *requirement.extras}):
            yield from lacking(needed, present)


def package_files(present: set[str]) -> Iterator[tuple[str, Path]]:
    for distribution in (each for name in NEEDED for each in lacking(Requirement(name), present)):
        for file in distribution.files or ():
            if not str(file).startswith(("..", *UNUSED)) and file.suffix != ".pyc" and Path(file.locate()).is_file():
                yield str(file), Path(file.locate())
    folder = Path(str(resources.files("detectron2")))
    yield from ((str(source.relative_to(folder.parent)), source) for source in folder.rglob("*.py"))


def write_bundle(present: set[str], target: Path) -> None:
    tracked = subprocess.check_output(["git", "ls-files", *PARTS], cwd=ROOT, text=True).splitlines()
    with tarfile.open(target, "x:xz", dereference=True) as bundle:
        for name in tracked:
            bundle.add(ROOT / name, name)
        for name, file in package_files(present):
            bundle.add(file, f"packages/{name}")
        # detectron2's extension is built for one torch. It is imported, and our models call none of it.
        for name, text in {"packages/detectron2/_C.py": "", "check.sh": CHECK}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            bundle.addfile(entry, io.BytesIO(text.encode()))


if __name__ == "__main__":
    listing, target = map(Path, sys.argv[1:])
    lines = listing.read_text().replace("==", " ").splitlines()
    write_bundle({canonicalize_name(line.split()[0]) for line in lines if line.strip()}, target)
    print(f"{target}: {target.stat().st_size / 2**20:.1f} MiB")
