"""These need conda-forge, and so run outside the other tests' network namespace. They start nothing else."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.online
def test_the_cuda_environment_solves_on_a_machine_without_a_gpu(tmp_path):
    command = [sys.executable, "scripts/create_environment.py", "cluster/environment-cuda.yml", tmp_path, "--dry-run"]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"CONDA_OVERRIDE_CUDA": "12.9"}, text=True)
    packages = {name: (version, build) for name, version, build in map(str.split, printed.splitlines())}
    assert packages["pytorch"][0].startswith("2.10.")
    assert all(packages[name][1].startswith("cuda129") for name in ("pytorch", "torchvision", "detectron2"))
    assert not any(tmp_path.iterdir())
