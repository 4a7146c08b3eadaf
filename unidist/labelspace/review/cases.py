"""What a person should look at in a label space: its merges, the near misses, and how lambda shapes it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from unidist.labelspace import Group
from unidist.labelspace.costs.evidence import needed_ap, pairs_across_datasets
from unidist.labelspace.review.explain import reasons
from unidist.labelspace.review.findings import Findings
from unidist.labelspace.review.relations import find_relations
from unidist.labelspace.solve.learn import learn_label_space
from unidist.labelspace.solve.rules import Rules
from unidist.labelspace.space import LabelSpace

MOST_NEAR_MISSES = 200
_NEARLY = 0.5  # A pair nearly has evidence if it reaches this share of the AP that is needed.
_LAMBDA_POINTS = 20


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

    def merge(self, group: Group) -> ReviewCase:
        """Return the case of a class that merges the group."""
        findings = self.findings
        has_forced_label = not set(group).isdisjoint(self.rules.required)
        remark = "A rule in unify.force affects this merge." if has_forced_label else ""
        if group not in findings.tried.costs:
            return ReviewCase(group, remark, aps=self._evidence_aps(group))
        aps = findings.aps(group) if findings.evidence else {}
        doubt = "" if group in self.rules.forced else findings.doubt(group)
        return ReviewCase(group, remark, doubt, findings.tried.costs[group], findings.survival(group), aps)

    def near_misses(self) -> list[ReviewCase]:
        """Return the pairs that stay apart although they were costed, nearly have evidence, or share a name.

        The closest come first. Likely parents and children are left to `relations`.
        """
        class_of = self.space.class_ids(self.findings.labels)
        related = {frozenset(case.labels) for case in self.relations()}
        apart = [
            (first, second)
            for first, second in dict.fromkeys(self._close_pairs())
            if class_of[first] != class_of[second] and frozenset((first, second)) not in related
        ]
        cases = []
        for pair in apart[:MOST_NEAR_MISSES]:
            why = reasons(*pair, self.findings, self.rules, self.space)[1]
            cases.append(ReviewCase(pair, why, aps=self._evidence_aps(pair)))
        return cases

    def relations(self) -> list[ReviewCase]:
        """Return the likely parents and children. In each case, the parent comes first."""
        evidence, names = self.findings.evidence, self.findings.names
        if evidence is None:
            return []
        cases = []
        for parent, child in find_relations(evidence, self.findings.labels, self.findings.config.tau):
            remark = (
                f"The detector of {names[parent]} finds {evidence.recall[parent, child]:.0%} of the boxes of "
                f"{names[child]}. The other way round, it is {evidence.recall[child, parent]:.0%}."
            )
            cases.append(ReviewCase((parent, child), remark, aps=self._evidence_aps((parent, child))))
        return cases

    @property
    def lambda_limit(self) -> float:
        """The lambda above which a pair could be worth merging, and yet be refused by tau."""
        config = self.findings.config
        return config.tau * (2 if config.weighting == "size" else 1)

    def classes_by_lambda(self) -> list[tuple[float, int]]:
        """Solve again for a range of lambdas. Return each lambda with its number of classes."""
        findings, config = self.findings, self.findings.config
        rules = replace(self.rules, names={})  # Names could clash with the merges of another lambda.
        largest = 1.5 * max(self.lambda_limit, config.lambda_)
        grid = np.linspace(0, largest, _LAMBDA_POINTS + 1)[1:].round(9).tolist()
        points = []
        for lambda_ in sorted({*grid, config.lambda_}):
            space = learn_label_space(findings.labels, findings.candidates, lambda_, config.weighting, rules)
            points.append((lambda_, len(space.classes)))
        return points

    def _close_pairs(self) -> Iterator[Group]:
        """Yield the pairs that were costed, then those that nearly have evidence, then those that share a name."""
        labels, costs, evidence = self.findings.labels, self.findings.tried.costs, self.findings.evidence
        yield from sorted((group for group in costs if len(group) == 2), key=costs.__getitem__)
        if evidence is not None:
            reached = evidence.ap / needed_ap(evidence.ap.diagonal(), self.findings.config.tau)
            both_ways = np.minimum(reached, reached.T)
            yield from sorted(pairs_across_datasets(both_ways >= _NEARLY, labels), key=lambda pair: -both_ways[pair])
        namesakes: dict[str, list[int]] = {}
        for position, label in enumerate(labels):
            namesakes.setdefault(label.name.casefold(), []).append(position)
        for positions in namesakes.values():
            for first, second in combinations(positions, 2):
                if labels[first].dataset != labels[second].dataset:
                    yield first, second

    def _evidence_aps(self, group: Group) -> dict[str, list[float]]:
        """Return the APs of the evidence test on each member's boxes."""
        evidence = self.findings.evidence
        if evidence is None:
            return {}
        own_aps = evidence.ap.diagonal()[list(group)]
        return {
            "own": own_aps.tolist(),
            "cross": evidence.cross_aps(group).tolist(),
            "needed": needed_ap(own_aps, self.findings.config.tau).tolist(),
        }
