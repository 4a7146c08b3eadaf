"""All that a detection run's report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from unidist.completion.suggestions import Decision, Suggestion
from unidist.data.checks.problems import Problem
from unidist.data.dataset import Dataset
from unidist.data.labels import Label
from unidist.data.table import Floats
from unidist.labelspace.review.cases import Review
from unidist.labelspace.settings import WrittenRules
from unidist.labelspace.space import LabelSpace

SHOWN_SCORE = 0.5


@dataclass(frozen=True)
class Sample:
    """An image with its detections drawn on."""

    caption: str
    jpeg: bytes
    best_score: float | None  # None if the model found nothing at all


@dataclass(frozen=True)
class AuditContents:
    notes: Sequence[str]
    # How many there are in all, and those to show, each with a JPEG.
    issues: tuple[int, Sequence[tuple[Suggestion, bytes]]]
    proposals: tuple[int, Sequence[tuple[Suggestion, bytes]]]
    decisions_file: str | None  # where the config says that it is
    decisions: Sequence[Decision]  # what it holds


@dataclass(frozen=True)
class Contents:
    title: str
    space: LabelSpace
    datasets: Sequence[Dataset] = ()
    problems: Sequence[Problem] = ()
    crops: Mapping[Label, bytes] = field(default_factory=dict)  # a JPEG strip of examples
    review: Review | None = None  # None for a label space that was not learned here
    rules_file: str | None = None  # where the config says that it is
    saved_rules: WrittenRules = field(default_factory=WrittenRules)  # what it holds
    ancestors: Mapping[Label, Sequence[Label]] = field(default_factory=dict)  # as the data and the config give them
    classes_by_lambda: Sequence[tuple[float, int]] = ()
    metrics: Mapping[str, Any] = field(default_factory=dict)  # as in metrics.json
    losses: Mapping[str, Mapping[str, Floats]] = field(default_factory=dict)  # by model and column
    samples: Sequence[Sample] = ()
    has_checked_images: bool = True
    stale: Sequence[str] = ()  # whole sentences, each about a result that is out of date
    audit: AuditContents | None = None
