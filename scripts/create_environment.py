"""Build a conda environment from environment.yml with py-rattler, so that no conda tool is needed.

On a machine without a GPU, CONDA_OVERRIDE_CUDA=12.9 lets the CUDA environment be built.
"""

import argparse
import asyncio
import os
import sys
from pathlib import Path

import rattler
import yaml


async def create(environment_file: Path, prefix: Path, dry_run: bool) -> None:
    environment = yaml.safe_load(environment_file.read_text())
    machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    packages = await rattler.solve(environment["channels"], environment["dependencies"], virtual_packages=machine)
    if dry_run:
        print(*sorted(f"{each.name.normalized} {each.version} {each.build}" for each in packages), sep="\n", flush=True)
    else:
        await rattler.install(packages, prefix.absolute(), show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment_file", type=Path)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--dry-run", action="store_true", help="print each package and its build, and install nothing")
    asyncio.run(create(**vars(parser.parse_args())))
    os._exit(0)  # rattler's threads can crash the interpreter while it shuts down.
