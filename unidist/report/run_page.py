"""A detection run's report.html: can I trust this label space, and this model?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unidist.data.labels import Label, printed_names, references
from unidist.errors import some
from unidist.labelspace.costs.evidence import FEWEST_BOXES
from unidist.labelspace.review.cases import MOST_NEAR_MISSES, ReviewCase
from unidist.labelspace.solve.rules import Rules
from unidist.report.charts import lambda_chart, loss_chart
from unidist.report.contents import Contents
from unidist.report.html import render
from unidist.report.metrics import MODELS
from unidist.scoring.truth import index_truth
from unidist.state.stage import fingerprint

_NOTABLE_DROP = 0.05  # in AP50, from the first model to the last
_WEAK_AP50 = 0.5


@dataclass(frozen=True)
class _LabelRow:
    """What the page shows of one label."""

    reference: str  # dataset:name
    dataset: str
    name: str
    class_name: str
    boxes: int | None  # in the validation split; None without one
    top_up: int  # training boxes that merges were also measured on
    scores: Mapping[str, Mapping[str, Any]]  # by model

    def is_scored(self, model: str) -> bool:
        """Whether the model has a score for this label, on enough boxes to go by."""
        return model in self.scores and (self.boxes or 0) >= FEWEST_BOXES

    def ap50(self, model: str) -> float:
        return self.scores[model]["AP50"] or 0

    def drops(self, first: str, last: str) -> bool:
        """Whether the last model is notably worse at this label than the first."""
        return self.is_scored(first) and self.is_scored(last) and self.ap50(first) - self.ap50(last) > _NOTABLE_DROP


def run_page(contents: Contents) -> bytes:
    space, review, scores = contents.space, contents.review, contents.metrics
    labels = review.findings.labels if review else space.labels
    models = [name for name in MODELS if scores and (scores[name] or scores["test"][name])]
    rows = _label_rows(contents, labels, models)
    names = [row.reference for row in rows]
    groups = space.groups(labels)

    alone, merges, doubtful = [], [], []
    for unified, group in zip(space.classes, groups, strict=True):
        case = review.merge(group) if review and len(group) > 1 else ReviewCase(group)
        if len(group) <= 1:
            alone.append((unified.name, case))
        elif case.doubt:
            doubtful.append((unified.name, case))
        else:
            merges.append((unified.name, case))
    doubtful.sort(key=lambda entry: (entry[1].survival or 0, entry[1].labels))

    near_misses = (
        [ReviewCase(pair, review.explainer.why_apart(*pair)) for pair in review.near_misses()] if review else []
    )
    rules = review.rules if review else Rules()
    chart = None
    if review:
        chart = lambda_chart(contents.classes_by_lambda, review.findings.config.lambda_, review.lambda_limit)
    return render(
        "run.html",
        title=contents.title,
        contents=contents,
        labels=rows,
        crops={index: contents.crops[label] for index, label in enumerate(labels) if contents.crops.get(label)},
        doubtful=doubtful,
        merges=merges,
        alone=alone,
        near_misses=near_misses,
        near_misses_are_cut=len(near_misses) == MOST_NEAR_MISSES,
        relations=review.relations if review else [],
        scores=scores,
        models=models,
        in_class_order=[rows[label] for group in groups for label in group],
        cautions=list(_cautions(contents, rows, models, len(doubtful))),
        lambda_chart=chart,
        loss_charts=[loss_chart(model, columns) for model, columns in contents.losses.items()],
        state={"key": fingerprint(names), "labels": names, "force": rules.forced, "forbid": rules.forbidden},
    )


def _label_rows(contents: Contents, labels: Sequence[Label], models: Sequence[str]) -> list[_LabelRow]:
    boxes: dict[Label, int] = {}
    for dataset in contents.datasets:
        if "val" in dataset.splits:
            split = dataset.splits["val"]
            boxes.update(zip(split.labels, index_truth(split).positives.tolist(), strict=True))
    evidence = contents.review.findings.evidence if contents.review else None
    measured = boxes if evidence is None else dict(zip(labels, evidence.boxes.tolist(), strict=True))

    rows = []
    for label, reference, name, class_id in zip(
        labels, references(labels), printed_names(labels), contents.space.class_ids(labels), strict=True
    ):
        scores = {}
        for model in models:
            if entry := contents.metrics[model].get(label.dataset, {}).get("classes", {}).get(name):
                scores[model] = entry
        class_name = contents.space.classes[class_id].name
        top_up = measured.get(label, 0) - boxes.get(label, 0)
        rows.append(_LabelRow(reference, label.dataset, name, class_name, boxes.get(label), top_up, scores))
    return rows


def _cautions(contents: Contents, rows: Sequence[_LabelRow], models: Sequence[str], doubtful: int) -> Iterator[str]:
    """Yield a sentence for each thing that speaks against the label space or the model."""
    review = contents.review
    if doubtful:
        yield f"{doubtful} {'merge is' if doubtful == 1 else 'merges are'} doubtful. Look at the crops, and mark them."
    if review:
        if review.findings.evidence is None:
            yield f"The {review.findings.config.cost} cost does not measure AP, so only the crops vouch for its merges."
        elif unjudged := [row for row in rows if row.boxes is None]:
            yield f"Without a val split, nothing can speak for merging {_named(unjudged)}."
        unmeasured = [group for group in review.rules.forced if group not in review.findings.tried.costs]
        if forced := [rows[label] for group in unmeasured for label in group]:
            yield f"unify.force alone speaks for merging {_named(forced)}."
    if not any(contents.crops.values()):
        yield "No images were found, so there are no crops. Set each split's `images`."
    if models and "unified" not in models:
        yield "The unified model has not been trained on these classes."
    if not contents.space.exhaustive:
        yield "unify.search_limit cut the search short, so a better label space may exist."
    if scarce := [row for row in rows if row.boxes is not None and row.boxes < FEWEST_BOXES]:
        advice = ""
        if review and "partitioned" in models:
            config = review.findings.config
            if config.allows_top_up and not config.top_up:
                advice = " For merges, unify.top_up adds some from training."
        yield f"With fewer than {FEWEST_BOXES} validation boxes, the figures say little: {_named(scarce)}.{advice}"
    if models:
        first, last = models[0], models[-1]
        if worse := [row for row in rows if row.drops(first, last)]:
            yield f"The {last} model is over {_NOTABLE_DROP} of AP50 below the {first} one on {_named(worse)}."
        if weak := [row for row in rows if row.is_scored(last) and row.ap50(last) < _WEAK_AP50]:
            yield f"The {last} model has an AP50 below {_WEAK_AP50} on {_named(weak)}."
    if any(problem.kind == "duplicate-image" for problem in contents.problems):
        yield "The check found images that are in two splits. Unless they were dropped, they may flatter the scores."


def _named(rows: Sequence[_LabelRow]) -> str:
    return some([row.reference for row in rows])
