import tarfile

import pytest

from tests.support import ROOT
from unidist.distributed.cluster import Cluster


@pytest.fixture
def second_release(tmp_path):
    """The configs, data and outputs that commit 484443e wrote; see record_release.py."""
    with tarfile.open(ROOT / "tests/promises/release-2.tar.xz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    return tmp_path / "stored"


@pytest.fixture
def no_workers(monkeypatch):
    """Nothing may be trained, predicted or fitted again."""
    for method in ("train", "actors", "tune"):
        monkeypatch.setattr(Cluster, method, lambda *_, **__: pytest.fail("work was done again"))
