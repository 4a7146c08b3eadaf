"""The commands of the metric-learning job."""

from typing import TYPE_CHECKING

from unidist.storage import locate

if TYPE_CHECKING:
    from unidist.uml.config import SweepConfig


def read_sweep_config(file: str, overrides: list[str] | None) -> "SweepConfig":
    from unidist.uml.config import load_sweep_config

    return load_sweep_config(locate(file), overrides or ())
