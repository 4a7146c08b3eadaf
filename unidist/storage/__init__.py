"""Folders and S3 behind one interface."""

from unidist.storage.address import locate
from unidist.storage.location import Location

__all__ = ["Location", "locate"]
