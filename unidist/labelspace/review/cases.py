"""What a person should look at in a label space: its merges, the near misses, and how lambda shapes it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from unidist.data.names import plain_name
from unidist.labelspace import Group
from unidist.labelspace.costs.evidence import pairs_across_datasets
from unidist.labelspace.review.explain import Explainer
from unidist.labelspace.review.findings import ApFindings, Findings, VoteFindings
from unidist.labelspace.review.relations import find_relations
from unidist.labelspace.solve.rules import Rules
from unidist.labelspace.solve.solver import choose_groups, objective_term
from unidist.labelspace.space import LabelSpace

MOST_NEAR_MISSES = 200
_NEARLY = 0.5  # A pair nearly has evidence if it reaches this share of the AP that is needed.
_LAMBDA_POINTS = 20
_SECONDS_FOR_A_POINT = 0.5


@dataclass(frozen=True)
class ReviewCase:
    """Labels that a person should see side by side, with what is known about merging them."""

    labels: Group
    remark: str = ""
    doubt: str = ""
    cost: float | None = None
    survival: float | None = None
    aps: dict[str, list[float]] = field(default_factory=dict)  # by kind, such as "own", then by label


@dataclass(frozen=True)
class Review:
    """A learned label space, with the measurements and the rules that led to it."""

    findings: Findings
    rules: Rules
    space: LabelSpace

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.findings, self.rules, self.space)

    @cached_property
    def class_of(self) -> list[int]:
        return self.findings.class_ids(self.space)

    @cached_property
    def groups(self) -> list[Group]:
        return self.findings.groups(self.space)

    @property
    def rests_on_votes(self) -> bool:
        return isinstance(self.findings, VoteFindings)

    def merge(self, group: Group) -> ReviewCase:
        """Return the case of a class that merges the group."""
        findings, detector = self.findings, self.findings.detector
        has_forced_label = not set(group).isdisjoint(self.rules.required)
        remark = "A `force` rule affects this merge." if has_forced_label else ""
        aps = detector.aps(group) if detector else {}
        if group not in findings.tried.costs:
            return ReviewCase(group, remark, aps=aps)
        doubt = "" if group in self.rules.forced else findings.doubt(group)
        if detector:
            return ReviewCase(group, remark, doubt, detector.tried.costs.get(group), detector.survival(group), aps)
        # Votes say more than their cost.
        return ReviewCase(group, remark, doubt, None if self.rests_on_votes else findings.tried.costs[group])

    def near_misses(self) -> list[Group]:
        """Return the pairs that stay apart although they were costed, nearly have evidence, or share a name.

        The closest come first. Likely parents and children are left to `relations`.
        """
        related = {frozenset(case.labels) for case in self.relations}
        apart: list[Group] = [
            (first, second)
            for first, second in dict.fromkeys(self._close_pairs())
            if self.class_of[first] != self.class_of[second] and frozenset((first, second)) not in related
        ]
        return apart[:MOST_NEAR_MISSES]

    @cached_property
    def relations(self) -> list[ReviewCase]:
        """The parents and children that were learned or, under the `map` cost, suggested. The parent comes first."""
        if not isinstance(self.findings, ApFindings):
            ancestors = self.space.ancestors()
            return [
                ReviewCase((parent, child), self.explainer.judgements(parent, child)[-1])
                for child, parent in self.rules.learned_parents
                if self.class_of[parent] in ancestors[self.class_of[child]]
            ]
        evidence, names, cases = self.findings.evidence, self.findings.names, []
        for parent, child in find_relations(evidence, self.findings.labels, self.findings.config.tau):
            remark = (
                f"The detector of {names[parent]} finds {evidence.recall[parent, child]:.0%} of the boxes of "
                f"{names[child]}. The other way round, it is {evidence.recall[child, parent]:.0%}."
            )
            cases.append(ReviewCase((parent, child), remark, aps=self.findings.aps((parent, child))))
        return cases

    @property
    def lambda_limit(self) -> float:
        """The lambda above which a pair could be worth merging, and yet be refused by tau."""
        config = self.findings.config
        return config.tau * (2 if config.weighting == "size" else 1)

    def classes_by_lambda(self) -> list[tuple[float, int]]:
        """Solve again for a range of lambdas, each briefly. Return each lambda with its number of classes."""
        findings, config = self.findings, self.findings.config
        allowed = self.rules.allowed_groups(findings.candidates, findings.labels)
        largest = 1.5 * max(self.lambda_limit, config.lambda_)
        points = {config.lambda_: len(self.space.classes)}
        for lambda_ in np.linspace(0, largest, _LAMBDA_POINTS + 1)[1:].round(9).tolist():
            if lambda_ not in points:
                terms = {
                    group: objective_term(group, cost, lambda_, config.weighting) for group, cost in allowed.items()
                }
                merged = choose_groups(terms, self.rules.required, _SECONDS_FOR_A_POINT).groups
                points[lambda_] = len(findings.labels) - sum(len(group) - 1 for group in merged)
        return sorted(points.items())

    def _close_pairs(self) -> Iterator[Group]:
        """Yield the pairs that were costed, then those that nearly have evidence, then those that share a name."""
        labels, costs = self.findings.labels, self.findings.tried.costs
        yield from sorted((group for group in costs if len(group) == 2), key=costs.__getitem__)
        if isinstance(self.findings, ApFindings):
            closeness = self.findings.closeness()
            yield from sorted(pairs_across_datasets(closeness >= _NEARLY, labels), key=lambda pair: -closeness[pair])
        namesakes: dict[str, list[int]] = {}
        for position, label in enumerate(labels):
            namesakes.setdefault(plain_name(label.name), []).append(position)
        for positions in namesakes.values():
            for first, second in combinations(positions, 2):
                if labels[first].dataset != labels[second].dataset:
                    yield first, second
