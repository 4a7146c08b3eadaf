"""Each candidate's cost and evidence again, on validation images drawn with replacement."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from unidist.data.table import Flags, Floats
from unidist.labelspace import Group
from unidist.labelspace.costs.evidence import needed_ap
from unidist.labelspace.costs.scorer import MergeScorer
from unidist.parallel import Map, map_in_batches
from unidist.scoring.kernels import resampled_aps

_Question = tuple[Group, Group]  # a merged detector, and the labels on whose boxes its APs are summed


def resample_costs(
    scorer: MergeScorer, groups: Sequence[Group], pairs: Sequence[Group], tau: float, resamples: int, mapper: Map
) -> Floats:
    """Return (groups, resamples) costs: NaN where the pairs that still have evidence do not connect a group."""
    with_evidence = set(pairs)
    inside = [[pair for pair in combinations(group, 2) if pair in with_evidence] for group in groups]
    used = {pair for own in inside for pair in own}
    questions: list[_Question] = sorted({((head,), (label,)) for pair in used for head in pair for label in pair})
    questions += [(group, group) for group in groups]
    sums = map_in_batches(mapper, partial(_summed_aps, resamples), scorer, questions, "Resampling")
    ap = dict(zip(questions, sums, strict=True))

    def convinces(head: int, label: int) -> Flags:
        return ap[(head,), (label,)] > needed_ap(ap[(label,), (label,)], tau)

    holds = {(first, second): convinces(first, second) & convinces(second, first) for first, second in used}
    costs = np.empty((len(groups), resamples))
    for row, (group, own_pairs) in enumerate(zip(groups, inside, strict=True)):
        cost = sum(ap[(member,), (member,)] for member in group) - ap[group, group]
        costs[row] = np.where(_connected(group, {pair: holds[pair] for pair in own_pairs}, resamples), cost, np.nan)
    return costs


def _connected(group: Group, holds: dict[tuple[int, int], Flags], resamples: int) -> Flags:
    reached = {member: np.full(resamples, member == group[0]) for member in group}
    count = 0
    while count != (count := sum(map(np.count_nonzero, reached.values()))):
        for (first, second), linked in holds.items():
            spreads = linked & (reached[first] | reached[second])
            reached[first] |= spreads
            reached[second] |= spreads
    return np.logical_and.reduce(list(reached.values()))


def _summed_aps(resamples: int, scorer: MergeScorer, questions: Sequence[_Question]) -> list[Floats]:
    return [np.sum([_aps(scorer, group, label, resamples) for label in labels], axis=0) for group, labels in questions]


def _aps(scorer: MergeScorer, group: Group, label: int, resamples: int) -> Floats:
    truth, position = scorer.truth_of(label)
    counts = image_counts(label - position, len(truth.first_box) - 1, resamples)
    return resampled_aps(truth, position, *scorer.outcomes(group, label), counts)


@lru_cache(maxsize=64)
def image_counts(seed: int, images: int, resamples: int) -> NDArray[np.uint8]:
    """(images, resamples): how often each image is drawn. Every actor draws the same."""
    random = np.random.default_rng(seed)
    counts = [np.bincount(random.integers(images, size=images), minlength=images) for _ in range(resamples)]
    return np.stack(counts, axis=1).astype(np.uint8)
