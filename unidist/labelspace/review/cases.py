"""What a person should look at in a label space: its merges, the near misses, and how lambda shapes it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice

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
_NEARLY = 0.5  # of the AP that evidence needs
_POINTS = 20


@dataclass(frozen=True)
class Case:
    """Labels to be seen side by side."""

    labels: Group
    remark: str = ""
    doubt: str = ""
    cost: float | None = None
    survival: float | None = None
    figures: tuple[dict[str, float], ...] = ()  # for each label, by heading


@dataclass(frozen=True)
class Review:
    findings: Findings
    rules: Rules
    space: LabelSpace

    def merge(self, group: Group) -> Case:
        findings = self.findings
        is_forced = any(set(group) & set(forced) for forced in self.rules.forced)
        remark = "unify.force has a hand in this merge." * is_forced
        if group not in findings.tried.costs:
            return Case(group, remark, figures=self._across(group))
        figures = tuple(
            {"own AP": own, "cross AP": cross, "merged": merged}
            for own, cross, merged in (findings.aps(group) if findings.evidence else ())
        )
        doubt = "" if group in self.rules.forced else findings.doubt(group)
        return Case(group, remark, doubt, findings.tried.costs[group], findings.survival(group), figures)

    def near_misses(self) -> list[Case]:
        """Pairs that stay apart although they were costed, nearly have evidence, or share a name; closest first."""
        home, related = self.space.class_ids(self.findings.labels), {frozenset(own.labels) for own in self.relations()}
        apart = (pair for pair in dict.fromkeys(self._close_pairs()) if home[pair[0]] != home[pair[1]])
        return [
            Case(pair, reasons(pair[0], pair[1], self.findings, self.rules, self.space)[1], figures=self._across(pair))
            for pair in islice((pair for pair in apart if frozenset(pair) not in related), MOST_NEAR_MISSES)
        ]

    def relations(self) -> list[Case]:
        """The parent comes first."""
        evidence = self.findings.evidence
        if evidence is None:
            return []
        return [
            Case(
                (parent, child),
                f"The first one's head finds {evidence.recall[parent, child]:.0%} of the second one's boxes, and the "
                f"second one's head {evidence.recall[child, parent]:.0%} of the first one's.",
                figures=self._across((parent, child)),
            )
            for parent, child in find_relations(evidence, self.findings.labels, self.findings.config.tau)
        ]

    @property
    def where_tau_binds(self) -> float:
        """The lambda above which a pair could pay, and yet be refused by tau."""
        config = self.findings.config
        return config.tau * (2 if config.weighting == "size" else 1)

    def classes_by_lambda(self) -> list[tuple[float, int]]:
        findings, config, rules = self.findings, self.findings.config, replace(self.rules, names={})
        grid = np.linspace(0, 1.5 * max(self.where_tau_binds, config.lambda_), _POINTS + 1)[1:].round(9).tolist()
        return [
            (own, len(learn_label_space(findings.labels, findings.candidates, own, config.weighting, rules).classes))
            for own in sorted({*grid, config.lambda_})
        ]

    def _close_pairs(self) -> Iterator[Group]:
        labels, costs, evidence = self.findings.labels, self.findings.tried.costs, self.findings.evidence
        yield from sorted((group for group in costs if len(group) == 2), key=costs.__getitem__)
        if evidence is not None:
            reached = evidence.ap / needed_ap(evidence.ap.diagonal(), self.findings.config.tau)
            both_ways = np.minimum(reached, reached.T)
            yield from sorted(pairs_across_datasets(both_ways >= _NEARLY, labels), key=lambda pair: -both_ways[pair])
        namesakes: dict[str, list[int]] = {}
        for position, label in enumerate(labels):
            namesakes.setdefault(label.name.casefold(), []).append(position)
        for pair in (pair for own in namesakes.values() for pair in combinations(own, 2)):
            if labels[pair[0]].dataset != labels[pair[1]].dataset:
                yield pair

    def _across(self, group: Group) -> tuple[dict[str, float], ...]:
        if (evidence := self.findings.evidence) is None:
            return ()
        own = evidence.ap.diagonal()[list(group)]
        columns = zip(own, evidence.cross_aps(group), needed_ap(own, self.findings.config.tau), strict=True)
        return tuple(dict(zip(("own AP", "cross AP", "needed"), each, strict=True)) for each in columns)
