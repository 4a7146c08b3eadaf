"""Why two labels were merged, or were not."""

from collections.abc import Iterator

from unidist.labelspace import Group
from unidist.labelspace.costs.evidence import needed_ap
from unidist.labelspace.review.findings import Findings
from unidist.labelspace.solve.rules import Rules
from unidist.labelspace.solve.solver import objective_term
from unidist.labelspace.space import LabelSpace


def reasons(first: int, second: int, findings: Findings, rules: Rules, space: LabelSpace) -> list[str]:
    """Return sentences about two labels. The first says whether they are merged, and the second why."""
    return list(_Explanation(first, second, findings, rules, space).lines())


class _Explanation:
    def __init__(self, first: int, second: int, findings: Findings, rules: Rules, space: LabelSpace) -> None:
        self._pair = (first, second)
        self._findings = findings
        self._config = findings.config
        self._names = findings.names
        self._rules = rules
        class_ids = space.class_ids([findings.labels[first], findings.labels[second]])
        self._classes = [space.classes[index] for index in class_ids]
        self._groups = [tuple(map(findings.labels.index, unified.members)) for unified in self._classes]

    def lines(self) -> Iterator[str]:
        both = " and ".join(self._names[label] for label in self._pair)
        if self._groups[0] == self._groups[1]:
            yield f"{both} are merged, in the class '{self._classes[0].name}'."
            yield from self._why_merged(self._groups[0])
        else:
            yield f"{both} are not merged: they are in '{self._classes[0].name}' and '{self._classes[1].name}'."
            yield self._why_apart()
        yield from self._evidence()
        if (jury := self._findings.jury) is not None:
            yield from (f"  {text[0].upper()}{text[1:]}." for text in jury.statements(*self._pair))

    def _why_merged(self, group: Group) -> Iterator[str]:
        if any(set(self._pair) <= set(forced) for forced in self._rules.forced):
            yield "unify.force puts them together."
        elif group not in self._findings.candidates.costs:
            yield f"unify.force brings some of {self._listed(group)} along with the labels that they are forced to."
        else:
            yield f"{self._cost(group)}, and saves {self._saving(group)}."
            if (survival := self._findings.survival(group)) is not None:
                yield f"The merge survives {survival:.0%} of {self._config.bootstrap} resamples of the images."
            if doubt := self._findings.doubt(group):
                yield f"It is doubtful: {doubt}."
            if self._findings.evidence is not None:
                convincing = self._findings.evidence.convincing(self._config.tau)
                if not (convincing & convincing.T)[self._pair]:
                    yield "These two lack evidence of their own; other members connect them."

    def _why_apart(self) -> str:
        findings = self._findings
        first, second = self._pair
        if findings.labels[first].dataset == findings.labels[second].dataset:
            return "A class holds at most one label of each data set."
        if tuple(sorted(self._pair)) in self._rules.forbidden:
            return "unify.forbid keeps them apart."
        tried = {group: cost for group, cost in findings.tried.costs.items() if first in group and second in group}
        if not tried:
            return self._why_untried()
        if findings.candidates.costs.keys().isdisjoint(tried):
            group = min(tried, key=lambda group: tried[group] / (len(group) - 1))
            return f"{self._cost(group)}: more than tau, {self._config.tau:g}, for each class saved."
        allowed = {
            group: cost
            for group, cost in self._rules.allowed_groups(findings.candidates, findings.labels).items()
            if first in group and second in group
        }
        if not allowed:
            return "Every candidate that holds both would break a rule in unify.force or unify.forbid."
        terms = {
            group: objective_term(group, cost, self._config.lambda_, self._config.weighting)
            for group, cost in allowed.items()
        }
        best = min(terms, key=lambda group: (terms[group], group))
        if terms[best] >= 0:
            return f"{self._cost(best, allowed[best])}, and would save only {self._saving(best)}."
        rivals = " and ".join(self._listed(group) for group in self._groups if len(group) > 1)
        return (
            f"{self._cost(best, allowed[best])}, and would save {self._saving(best)}; but it competes with "
            f"{rivals or 'the merges of its other members'}, and the label space as a whole is no better for it."
        )

    def _why_untried(self) -> str:
        evidence = self._findings.evidence
        limit = ""
        if not self._findings.tried.exhaustive:
            limit = " A larger group might join them, but unify.search_limit cut the search short."
        if self._findings.jury is not None:
            return (
                f"The witnesses' votes add up to {self._findings.jury.votes[self._pair]:+.1f}, too few to try a merge."
            )
        if evidence is None:
            assert self._findings.pair_costs is not None
            cost = self._findings.pair_costs[self._pair]
            return f"Their {self._config.cost} cost is {cost:.4f}: more than tau, {self._config.tau:g}.{limit}"
        for label in self._pair:
            if not evidence.boxes[label]:
                return f"{self._names[label]} has no validation box, so no merge with it can be judged."
        return f"The pair has no evidence: each label's detector must find the other label's boxes too.{limit}"

    def _evidence(self) -> Iterator[str]:
        evidence = self._findings.evidence
        for head, label in (self._pair, self._pair[::-1]):
            if evidence is not None and evidence.boxes[label]:
                cross_ap, own_ap = evidence.ap[head, label], evidence.ap[label, label]
                needed = needed_ap(own_ap, self._config.tau)
                yield (
                    f"  On the {evidence.boxes[label]} boxes of {self._names[label]} (own AP {own_ap:.3f}), "
                    f"{self._names[head]} has AP {cross_ap:.3f}: {'above' if cross_ap > needed else 'short of'} "
                    f"the {needed:.3f} needed."
                )

    def _listed(self, group: Group) -> str:
        return f"[{', '.join(self._names[member] for member in group)}]"

    def _cost(self, group: Group, cost: float | None = None) -> str:
        cost = self._findings.tried.costs[group] if cost is None else cost
        weight = f" ({len(group) * cost:.4f} weighted by size)" if self._config.weighting == "size" else ""
        return f"Merging {self._listed(group)} costs {cost:.4f}{weight}"

    def _saving(self, group: Group) -> str:
        return f"{self._config.lambda_ * (len(group) - 1):g} at lambda {self._config.lambda_:g}"
