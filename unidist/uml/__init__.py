"""Unbiased Metric Learning: the estimator, and what a sweep needs around it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unidist.uml.estimator import UML, CollapseWarning

__all__ = ["UML", "CollapseWarning"]


def __getattr__(name: str) -> object:
    """scikit-learn and numba load on first use, so that reading a config stays quick."""
    if name in __all__:
        return getattr(import_module("unidist.uml.estimator"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
