"""A detection run's report.html: can I trust this label space, and this model?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unidist.data.labels import Label, printed_names, references
from unidist.errors import some
from unidist.labelspace.review.cases import MOST_NEAR_MISSES, Case
from unidist.labelspace.review.findings import FEWEST_BOXES
from unidist.report.charts import lambda_chart, loss_chart
from unidist.report.contents import Contents
from unidist.report.html import render
from unidist.report.metrics import MODELS
from unidist.scoring.truth import index_truth
from unidist.state.stage import fingerprint

_NOTABLE_LOSS, _WEAK = 0.05, 0.5  # of AP50


@dataclass(frozen=True)
class _LabelRow:
    reference: str
    dataset: str
    name: str
    class_name: str
    boxes: int | None  # in validation
    top_up: int  # those from training that merges were also measured on
    scores: Mapping[str, Mapping[str, Any]]  # by model

    def loses(self, first: str, last: str) -> bool:
        """Whether the last model is notably worse at this label than the first."""
        if (self.boxes or 0) < FEWEST_BOXES or not {first, last} <= self.scores.keys():
            return False
        return (self.scores[first]["AP50"] or 0) - (self.scores[last]["AP50"] or 0) > _NOTABLE_LOSS


def run_page(contents: Contents) -> bytes:
    space, review, scores = contents.space, contents.review, contents.metrics
    labels = review.findings.labels if review else space.labels
    models = [name for name in MODELS if scores and (scores[name] or scores["test"][name])]
    rows = _label_rows(contents, labels, models)
    classes = [
        (own.name, review.merge(group) if review and len(group) > 1 else Case(group))
        for own, group in zip(space.classes, space.groups(labels), strict=True)
    ]
    doubtful = sorted((own for own in classes if own[1].doubt), key=lambda own: (own[1].survival or 0, own[1].labels))
    merges = [own for own in classes if len(own[1].labels) > 1 and not own[1].doubt]
    near_misses, relations = (review.near_misses(), review.relations()) if review else ([], [])
    rules = {"force": review.rules.forced, "forbid": review.rules.forbidden} if review else {"force": [], "forbid": []}
    names = [own.reference for own in rows]
    return render(
        "run.html",
        title=contents.title,
        contents=contents,
        labels=rows,
        crops={place: contents.crops[label] for place, label in enumerate(labels) if contents.crops.get(label)},
        doubtful=doubtful,
        merges=merges,
        alone=[own for own in classes if len(own[1].labels) <= 1],
        near_misses=near_misses,
        near_misses_are_cut=len(near_misses) == MOST_NEAR_MISSES,
        relations=relations,
        scores=scores,
        models=models,
        in_class_order=[rows[label] for _, case in classes for label in case.labels],
        cautions=list(_cautions(contents, rows, models, len(doubtful))),
        lambda_chart=review
        and lambda_chart(contents.classes_by_lambda, review.findings.config.lambda_, review.where_tau_binds),
        loss_charts=[loss_chart(model, columns) for model, columns in contents.losses.items()],
        state={"key": fingerprint(names), "labels": names, **rules},
    )


def _label_rows(contents: Contents, labels: Sequence[Label], models: Sequence[str]) -> list[_LabelRow]:
    validation = [own.splits["val"] for own in contents.datasets if "val" in own.splits]
    boxes = {
        label: count
        for own in validation
        for label, count in zip(own.labels, index_truth(own).positives.tolist(), strict=True)
    }
    evidence = contents.review.findings.evidence if contents.review else None
    measured = boxes if evidence is None else dict(zip(labels, evidence.boxes.tolist(), strict=True))
    rows, scores = [], contents.metrics
    for label, reference, name, home in zip(
        labels, references(labels), printed_names(labels), contents.space.class_ids(labels), strict=True
    ):
        found = {model: scores[model].get(label.dataset, {}).get("classes", {}).get(name) for model in models}
        known = {model: own for model, own in found.items() if own}
        class_name, top_up = contents.space.classes[home].name, measured.get(label, 0) - boxes.get(label, 0)
        rows.append(_LabelRow(reference, label.dataset, name, class_name, boxes.get(label), top_up, known))
    return rows


def _cautions(contents: Contents, rows: Sequence[_LabelRow], models: Sequence[str], doubtful: int) -> Iterator[str]:
    def named(found: Sequence[_LabelRow]) -> str:
        return some([own.reference for own in found])

    if doubtful:
        yield f"{doubtful} {'merge is' if doubtful == 1 else 'merges are'} doubtful. Look at the crops, and mark them."
    if review := contents.review:
        if review.findings.evidence is None:
            yield f"The {review.findings.config.cost} cost does not measure AP, so only the crops vouch for its merges."
        elif unjudged := [own for own in rows if own.boxes is None]:
            yield f"Without a val split, nothing can speak for merging {named(unjudged)}."
        if forced := [group for group in review.rules.forced if group not in review.findings.tried.costs]:
            yield f"unify.force alone speaks for merging {named([rows[own] for group in forced for own in group])}."
    if not any(contents.crops.values()):
        yield "No images were found, so there are no crops. Set each split's `images`."
    if models and "unified" not in models:
        yield "The unified model has not been trained on these classes."
    if not contents.space.exhaustive:
        yield "unify.search_limit cut the search short, so a better label space may exist."
    if scarce := [own for own in rows if own.boxes is not None and own.boxes < FEWEST_BOXES]:
        config = review.findings.config if review and "partitioned" in models else None
        may_top_up = config and config.allows_top_up and not config.top_up
        advice = " For merges, unify.top_up adds some from training." if may_top_up else ""
        yield f"With fewer than {FEWEST_BOXES} validation boxes, the figures say little: {named(scarce)}.{advice}"
    if models:
        first, last = models[0], models[-1]
        if worse := [own for own in rows if own.loses(first, last)]:
            yield f"The {last} model is over {_NOTABLE_LOSS} of AP50 below the {first} one on {named(worse)}."
        scored = (own for own in rows if (own.boxes or 0) >= FEWEST_BOXES and last in own.scores)
        if weak := [own for own in scored if (own.scores[last]["AP50"] or 0) < _WEAK]:
            yield f"The {last} model has an AP50 below {_WEAK} on {named(weak)}."
    if any(own.kind == "duplicate-image" for own in contents.problems):
        yield "The check found images that are in two splits. Unless they were dropped, they may flatter the scores."
