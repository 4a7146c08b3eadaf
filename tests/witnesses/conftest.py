from tests.labelspace.conftest import farm, pets

__all__ = ["farm", "pets"]
