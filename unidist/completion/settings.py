"""What users can set about completing their data sets."""

from pydantic import Field

from unidist.parsing.settings import LocationSetting, Settings


class CompleteConfig(Settings):
    precision: float = Field(default=0.85, gt=0, lt=1)
    """The share of a class's proposed boxes that should be right, as estimated on the validation sets."""
    retrain: bool = False
    """After the unified model, `run` trains as many steps again on the completed data."""
    decisions: LocationSetting | None = None
    """A CSV file of accepted and rejected suggestions, as the report saves it. Training and exports obey it."""
