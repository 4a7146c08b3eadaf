import os
import subprocess
import sys

import pytest

from tests.support import ROOT, write


@pytest.mark.parametrize(("cuda", "printed"), [("12.9", "kernels 2.0 cuda129\n"), ("", "kernels 1.0 cpu\n")])
def test_a_dry_run_solves_for_the_cuda_that_the_variable_claims(tmp_path, cuda, printed):
    builds = {"1.0": ("cpu", []), "2.0": ("cuda129", ["__cuda >=12.9"])}
    packages = {
        f"kernels-{version}-{build}.conda": {"name": "kernels", "version": version, "build": build, "depends": depends}
        | {"build_number": 0, "subdir": "noarch"}
        for version, (build, depends) in builds.items()
    }
    write(tmp_path / "channel/noarch/repodata.json", {"packages": {}, "packages.conda": packages})
    file = write(tmp_path / "e.yml", {"channels": [(tmp_path / "channel").as_uri()], "dependencies": ["kernels"]})
    command = [sys.executable, "scripts/create_environment.py", file, tmp_path / "prefix", "--dry-run"]
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"CONDA_OVERRIDE_CUDA": cuda}, text=True)
    assert (output, (tmp_path / "prefix").exists()) == (printed, False)
