import pytest

from tests.uml.planted import write_features, write_images


@pytest.fixture
def feature_config(tmp_path):
    return write_features(tmp_path)


@pytest.fixture
def folder_of_images(tmp_path):
    return write_images(tmp_path / "pictures")
