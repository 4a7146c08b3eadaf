"""Hearing all witnesses that are at hand, and costing merges by their votes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from unidist.data.labels import Label
from unidist.data.table import Flags, Floats
from unidist.labelspace import LAMBDA, Group
from unidist.labelspace.costs.evidence import pairs_across_datasets
from unidist.labelspace.formats.tables import CostTable
from unidist.labelspace.settings import UnifyConfig
from unidist.labelspace.solve.rules import Rules
from unidist.labelspace.solve.search import search
from unidist.labelspace.witnesses.appearance import Appearance, CropEmbeddings
from unidist.labelspace.witnesses.breadth import BreadthTest
from unidist.labelspace.witnesses.jury import CLEAR, UNRELATED, Jury, Witness
from unidist.labelspace.witnesses.looks import looks_witness, sure_looks
from unidist.labelspace.witnesses.names import NameEmbeddings, names_witness

# A pair that the witnesses are undecided on costs the default lambda. A vote of -2 brings it to the default tau.
_COST_OF_A_VOTE = 0.05
_PARTNERS = 3  # that a label is tried with, in each other data set


def seat_jury(
    labels: Sequence[Label],
    crops: CropEmbeddings | None,
    names: NameEmbeddings | None,
    heads: Witness | None = None,
    heads_kinship: Floats | None = None,
    described: Mapping[int, str] | None = None,
) -> Jury:
    """Return the jury of the witnesses that there are. Without their embeddings, names count where they are equal."""
    shape = (len(labels), len(labels))
    witnesses = [heads] if heads else []
    sure_pairs = heads.votes >= CLEAR if heads else np.zeros(shape, bool)
    kinship = np.full(shape, UNRELATED) if heads_kinship is None else heads_kinship
    if crops is None:
        return Jury([names_witness(labels, names, sure_pairs, described), *witnesses], kinship)

    appearance = Appearance.of(crops, len(labels))
    of_names = names_witness(labels, names, sure_pairs | sure_looks(appearance, labels), described)
    jury = Jury([looks_witness(appearance, labels), of_names, *witnesses], kinship)
    of_crops = BreadthTest(appearance, labels, jury.votes, of_names.similarity).votes()
    # A head fires on much that is not its kind, so where the crops can tell, it only adds to their word.
    together = of_crops + np.maximum(kinship, 0)
    return replace(jury, kinship=np.where(np.isnan(appearance.similarity), kinship, together))


def cost_by_votes(jury: Jury, labels: Sequence[Label], rules: Rules, config: UnifyConfig) -> CostTable:
    """Cost the promising groups. At the default lambda, a label joins a group if its votes there add up above 0.

    These costs are quick to compute, so the search can follow the rules.
    """
    votes = jury.votes.copy()
    for members in map(list, rules.forced):
        # The witnesses misjudge one of these labels, so a third label's best vote with them holds for all.
        if votes[np.ix_(members, members)].min() < 0:
            best = votes[members].max(axis=0)
            votes[members], votes[:, members] = best, best[:, None]
    heard = np.where(votes == 0, -np.inf, votes)  # No lambda merges a pair that nobody has a word on.
    is_linked = _is_among_best_partners(heard, labels) & (LAMBDA - _COST_OF_A_VOTE * heard <= config.tau)
    for group in rules.forced:
        votes[np.ix_(group, group)] = np.maximum(votes[np.ix_(group, group)], CLEAR)
        is_linked[np.ix_(group, group)] = True
    for first, second in rules.apart:
        is_linked[first, second] = is_linked[second, first] = False
    np.fill_diagonal(votes, 0)

    def costs(groups: list[Group]) -> list[float]:
        sums = [float(votes.take(group, axis=0).take(group, axis=1).sum()) / 2 for group in groups]
        return [LAMBDA * (len(group) - 1) - _COST_OF_A_VOTE * total for group, total in zip(groups, sums, strict=True)]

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
