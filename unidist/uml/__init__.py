"""Unbiased Metric Learning: the estimator, its baselines, and what a sweep needs around it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unidist.uml.baselines.lmnn import LMNN, MultiTaskLMNN
    from unidist.uml.baselines.mcml import MCML
    from unidist.uml.estimator import UML, CollapseWarning

__all__ = ["LMNN", "MCML", "UML", "CollapseWarning", "MultiTaskLMNN"]

_BASELINES = {"LMNN": "baselines.lmnn", "MultiTaskLMNN": "baselines.lmnn", "MCML": "baselines.mcml"}


def __getattr__(name: str) -> object:
    """scikit-learn and numba load on first use, so that reading a config stays quick."""
    if name in __all__:
        return getattr(import_module(f"unidist.uml.{_BASELINES.get(name, 'estimator')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
