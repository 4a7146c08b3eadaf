"""What the page's scripts need to compare any two labels, and to turn marks and decisions into files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from unidist.completion.suggestions import DECISIONS_FORMAT, Suggestion
from unidist.completion.vocabulary import Vocabulary
from unidist.data.labels import Label, find_label
from unidist.data.names import plain_name
from unidist.data.table import Floats
from unidist.labelspace.costs.evidence import pairs_across_datasets
from unidist.labelspace.review.cases import Review
from unidist.labelspace.settings import RULES_FORMAT, WrittenRules
from unidist.report.contents import Contents
from unidist.report.label_rows import LabelRow
from unidist.state.stage import fingerprint

_NEAREST = 5
_TIE_BREAK = 1e-6
_MOST_PAIRS = 10_000  # With more, the page holds the reasons only for labels that are near or merged.

Rule = dict[str, Any]  # its `kind` is a key of the rules file, and its `labels` are positions


def marking_state(contents: Contents, review: Review, rows: Sequence[LabelRow]) -> dict[str, Any]:
    labels = review.findings.labels
    nearest = _nearest(review)
    sizes = Counter(label.dataset for label in labels).values()
    if sum(first * second for first, second in combinations(sizes, 2)) <= _MOST_PAIRS:
        pairs = pairs_across_datasets(np.ones((len(labels), len(labels)), bool), labels)
    else:
        pairs = sorted({(min(label, other), max(label, other)) for label, near in enumerate(nearest) for other in near})
    given = [
        {"kind": "parents", "labels": [child, parent]}
        for child, parent in review.rules.parents
        if labels[parent] in contents.ancestors.get(labels[child], ())
    ]
    return {
        "key": fingerprint(review.findings.names),
        "labels": [
            {"reference": row.reference, "dataset": row.dataset, "name": row.name, "classId": row.class_id}
            for row in rows
        ],
        "classNames": [unified.name for unified in review.space.classes],
        "ancestors": [sorted(above) for above in review.space.ancestors()],
        "nearest": nearest,
        "reasons": {
            f"{first} {second}": [*review.explainer.why(first, second), *review.explainer.details(first, second)]
            for first, second in pairs
        },
        "configRules": [*_rules(review.findings.config, labels), *given],
        "fileRules": list(_rules(contents.saved_rules, labels)),
        "fileName": PurePosixPath(contents.rules_file or "rules.yaml").name,
        "format": RULES_FORMAT,
    }


def decision_state(contents: Contents) -> dict[str, Any]:
    if (audit := contents.audit) is None:
        return {}
    pinned = Vocabulary(contents.space, contents.datasets).pinned
    return {
        "audit": {
            "columns": Suggestion._fields,
            "shown": [pinned(suggestion) for suggestion, _ in (*audit.issues[1], *audit.proposals[1])],
            "saved": [
                (pinned(each.suggestion), "accept" if each.is_accepted else "reject") for each in audit.decisions
            ],
            "fileName": PurePosixPath(audit.decisions_file or "decisions.csv").name,
            "format": DECISIONS_FORMAT,
        }
    }


def _nearest(review: Review) -> list[list[int]]:
    """Return, for each label, the others of its class, and then the nearest ones outside it in other data sets."""
    datasets = np.unique([label.dataset for label in review.findings.labels], return_inverse=True)[1]
    class_of = np.array(review.class_of)
    is_candidate = (datasets[:, None] != datasets) & (class_of[:, None] != class_of)
    # Where nothing was measured, as under the `rules` cost, all labels would be equally near.
    names = [label.name for label in review.findings.labels]
    closeness = review.findings.closeness() + _TIE_BREAK * _shared_spelling(names)
    ranked = np.argsort(-np.where(is_candidate, closeness, -np.inf), axis=1, kind="stable")[:, :_NEAREST]
    return [
        [other for other in review.groups[class_of[label]] if other != label]
        + [other for other in others if is_candidate[label, other]]
        for label, others in enumerate(ranked.tolist())
    ]


def _shared_spelling(names: Sequence[str]) -> Floats:
    """Return (names, names): the cosine between two names' sets of adjacent letters."""
    columns: dict[tuple[str, str], int] = {}
    spelt = [[columns.setdefault(pair, len(columns)) for pair in pairwise(f" {plain_name(name)} ")] for name in names]
    vectors = np.zeros((len(names), len(columns)))
    for vector, own in zip(vectors, spelt, strict=True):
        vector[own] = len(set(own)) ** -0.5
    return vectors @ vectors.T


def _rules(written: WrittenRules, labels: Sequence[Label]) -> Iterator[Rule]:
    def rule(kind: str, *named: str) -> Rule:
        return {"kind": kind, "labels": [find_label(reference, labels, kind) for reference in named]}

    yield from (rule("force", *group) for group in written.force)
    yield from (rule("forbid", *group) for group in written.forbid)
    yield from (rule("names", reference) | {"name": name} for reference, name in written.names.items())
    for kind, links in (("parents", written.parents), ("forbid_parents", written.forbid_parents)):
        yield from (rule(kind, child, parent) for child, parents in links.items() for parent in parents)
