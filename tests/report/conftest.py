import pytest

from tests.report.planted import FARM, write_sets


@pytest.fixture
def unify(cli, tmp_path):
    """Runs `unify` on the sets that were planted in `tmp_path`, and returns the report's file."""

    def run(*overrides):
        outcome = cli("unify", tmp_path / "c.yaml", *overrides)
        assert outcome.code == 0, outcome.err
        return tmp_path / "run/report.html"

    return run


@pytest.fixture
def farm(tmp_path):
    write_sets(tmp_path, FARM)


@pytest.fixture
def page(farm, unify, open_page):
    return open_page(unify())


@pytest.fixture
def no_pretrained_models(monkeypatch):
    """Under `auto`, the witnesses are then the planted heads and equal names."""
    monkeypatch.setattr("unidist.pipeline.stages.embeddings.missing_packages", lambda _: ["transformers"])
