"""Collecting the votes of all witnesses that are at hand, and costing merges by them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from unidist.data.labels import Label
from unidist.data.table import Flags, Floats
from unidist.labelspace import LAMBDA, Group
from unidist.labelspace.costs.evidence import pairs_across_datasets
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.review.findings import ApFindings
from unidist.labelspace.review.relations import find_relations
from unidist.labelspace.settings import UnifyConfig
from unidist.labelspace.solve.rules import Rules
from unidist.labelspace.solve.search import search
from unidist.labelspace.space import LabelSpace
from unidist.labelspace.witnesses.appearance import Appearance, CropEmbeddings
from unidist.labelspace.witnesses.breadth import BreadthTest
from unidist.labelspace.witnesses.crops import crops_witness, sure_by_crops
from unidist.labelspace.witnesses.heads import heads_parent_votes, heads_witness
from unidist.labelspace.witnesses.names import NameEmbeddings, names_witness
from unidist.labelspace.witnesses.votes import CLEAR, UNRELATED, Votes, Witness

# A pair that the witnesses are undecided on costs the default lambda. A vote of -2 brings it to the default tau.
_COST_OF_A_VOTE = 0.05
_PARTNERS = 3  # that a label is tried with, in each other data set


def collect_votes(
    labels: Sequence[Label],
    crops: CropEmbeddings | None,
    names: NameEmbeddings | None,
    heads: Witness | None = None,
    parents_by_heads: Floats | None = None,
    described: Mapping[int, str] | None = None,
) -> Votes:
    """Return the votes of the witnesses whose input is given.

    Args:
        crops: embeddings of some boxes of each label.
        names: embeddings of the names. Without them, names count where they are equal.
        heads: a detector's witness, from `ask_detector`.
        parents_by_heads: (labels, labels), the detector's votes at [child, parent].
        described: by a label's position, the text that takes the place of its name.
    """
    shape = (len(labels), len(labels))
    of_heads = [heads] if heads else []
    sure_pairs = heads.votes >= CLEAR if heads else np.zeros(shape, bool)
    for_parent = np.full(shape, UNRELATED) if parents_by_heads is None else parents_by_heads
    if crops is None:
        return Votes([names_witness(labels, names, sure_pairs, described), *of_heads], for_parent)

    appearance = Appearance.of(crops, len(labels))
    of_names = names_witness(labels, names, sure_pairs | sure_by_crops(appearance, labels), described)
    votes = Votes([crops_witness(appearance, labels), of_names, *of_heads], for_parent)
    parents_by_crops = BreadthTest(appearance, labels, votes.for_merge, of_names.similarity).votes()
    # A head fires on much that is not its kind, so where the crops can tell, it only adds to their vote.
    together = parents_by_crops + np.maximum(for_parent, 0)
    return replace(votes, for_parent=np.where(np.isnan(appearance.similarity), for_parent, together))


def collect_votes_on_expansion(
    fixed: LabelSpace,
    labels: Sequence[Label],
    crops: CropEmbeddings | None,
    names: NameEmbeddings | None,
    heads: Witness | None,
    described: Mapping[int, str],
) -> Votes:
    """Return the votes on the `fixed` classes and then the new labels.

    `labels` are those of `fixed` and then the new ones. The crops and names know these, and `heads` only the classes.
    """
    count = len(fixed.classes)
    added = [(label,) for label in range(len(fixed.labels), len(labels))]
    rows = [*fixed.class_ids(fixed.labels), *range(count, count + len(added))]
    heads = heads and heads.on_classes([(row,) for row in rows])
    votes = collect_votes(labels, crops, names, heads, described=described).on_classes([*fixed.groups(labels), *added])
    votes.for_parent[:count, :count] = UNRELATED
    return votes


def ask_detector(detector: ApFindings, names: Sequence[str]) -> tuple[Witness, Floats]:
    """Return a detector's witness, and its (labels, labels) votes at [child, parent]. Its reasons use the `names`."""
    evidence, labels = detector.evidence, detector.labels
    support: dict[Group, float] = {
        group: detector.share_paying(group, detector.resampled.get(group, np.array([cost])))
        for group, cost in detector.tried.costs.items()
        if len(group) == 2
    }
    witness = heads_witness(evidence, support, labels, names, detector.fixed)
    return witness, heads_parent_votes(evidence, find_relations(evidence, labels, detector.config.tau), witness, labels)


def cost_by_votes(votes: Votes, labels: Sequence[Label], rules: Rules, config: UnifyConfig) -> CostTable:
    """Cost the promising groups. At the default lambda, a label joins a group if its votes there add up above 0.

    These costs are quick to compute, so the search can follow the rules.
    """
    sums = votes.for_merge.copy()
    for members in map(list, rules.forced):
        # The witnesses misjudge one of these labels, so a third label's best vote with them holds for all.
        if sums[np.ix_(members, members)].min() < 0:
            best = sums[members].max(axis=0)
            sums[members], sums[:, members] = best, best[:, None]
    cast = np.where(sums == 0, -np.inf, sums)  # No lambda merges a pair that nobody votes on.
    is_linked = _is_among_best_partners(cast, labels) & (LAMBDA - _COST_OF_A_VOTE * cast <= config.tau)
    for group in rules.forced:
        sums[np.ix_(group, group)] = np.maximum(sums[np.ix_(group, group)], CLEAR)
        is_linked[np.ix_(group, group)] = True
    for first, second in rules.apart:
        is_linked[first, second] = is_linked[second, first] = False
    np.fill_diagonal(sums, 0)

    def costs(groups: list[Group]) -> list[float]:
        totals = [float(sums.take(group, axis=0).take(group, axis=1).sum()) / 2 for group in groups]
        return [LAMBDA * (len(group) - 1) - _COST_OF_A_VOTE * own for group, own in zip(groups, totals, strict=True)]

    return search(labels, pairs_across_datasets(is_linked, labels), costs, config.search_limit, rules.apart)


def _is_among_best_partners(votes: Floats, labels: Sequence[Label]) -> Flags:
    """Return (labels, labels): whether either label is among the other's few best in its data set."""
    datasets = np.array([label.dataset for label in labels])
    is_among = np.zeros(votes.shape, bool)
    for dataset in np.unique(datasets):
        columns = np.flatnonzero(datasets == dataset)
        best = columns[np.argsort(-votes[:, columns], axis=1, kind="stable")[:, :_PARTNERS]]
        np.put_along_axis(is_among, best, True, axis=1)
    return is_among | is_among.T
