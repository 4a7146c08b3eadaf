"""Directed evidence from the crops: whether a label is a mixture of other data sets' labels, and of which.

Similarity alone cannot tell `animal` over `cat` from `buffalo` beside `cow`. What differs is that the crops of a
parent fall into several heaps, each like one child.
"""

from collections.abc import Sequence

import numpy as np

from unidist.data.labels import Label
from unidist.data.table import Floats, Indices
from unidist.labelspace.witnesses.appearance import Appearance, cohesion
from unidist.labelspace.witnesses.jury import UNRELATED

BREADTH_WEIGHTS = (-9.0, 3.0, 7.0, 8.0, 8.0)  # of `breadth_features`
CHILD_WEIGHTS = (-3.0, 2.0, 5.0)  # of `child_features`

_FEWEST_VIEWS = 10  # of a parent
_MOST_CANDIDATES = 30
_LEAST_SIMILARITY = 0.4  # of a child with its parent
_SAME_THING = 0.87  # the similarity from which two data sets' labels count as one part of a mixture
_NAMESAKE = 0.9  # a similarity of names
_HEAP_SIZES = (3, 4, 6, 8, 12)  # views
_NEIGHBOURS = 3
_HOPELESS = -4.0  # a breadth at which no child is looked for


class BreadthTest:
    """Tests labels for being parents.

    Args:
        merge_votes: (labels, labels), of all witnesses. A label that has its equal in a data set has no parent there.
        name_similarity: (labels, labels). A label that has a namesake in a data set has no children there.
    """

    def __init__(
        self, appearance: Appearance, labels: Sequence[Label], merge_votes: Floats, name_similarity: Floats
    ) -> None:
        self._looks = appearance
        self._dataset = np.unique([label.dataset for label in labels], return_inverse=True)[1]
        self._merge_votes = merge_votes
        self._name_similarity = name_similarity

    def votes(self) -> Floats:
        """Return (labels, labels): at [child, parent], the log-odds that the one is a kind of the other."""
        votes = np.full(self._merge_votes.shape, UNRELATED)
        for parent in range(len(votes)):
            children = self.candidates(parent)
            if len(children) and (breadth := self.breadth_features(parent, children) @ BREADTH_WEIGHTS) > _HOPELESS:
                votes[children, parent] = np.minimum(self.child_features(parent, children) @ CHILD_WEIGHTS, breadth)
        return votes

    def candidates(self, parent: int) -> Indices:
        """Return the labels that could be its children, the most similar first."""
        if self._looks.images[parent] < _FEWEST_VIEWS:
            return np.zeros(0, int)
        is_at_home = self._dataset == self._dataset[parent]
        best_vote_at_home = self._merge_votes[:, is_at_home].max(axis=1)
        is_taken = best_vote_at_home > np.maximum(self._merge_votes[:, parent], 0)
        namesakes = self._name_similarity[parent] > _NAMESAKE
        has_its_like = is_at_home | np.isin(self._dataset, self._dataset[namesakes])
        similarity = self._looks.similarity[parent]
        possible = np.flatnonzero(~has_its_like & ~is_taken & (similarity > _LEAST_SIMILARITY))
        return possible[np.argsort(-similarity[possible], kind="stable")][:_MOST_CANDIDATES]

    def breadth_features(self, parent: int, children: Indices) -> Floats:
        """Fit the label's centre as a mixture of the candidates' centres, and describe the fit.

        The features are a constant; how well the mixture fits; how far the label's views fall into two heaps, at the
        two main parts; the weight outside the main part; and how much more varied the label is than its parts.
        """
        from scipy.optimize import nnls  # slow to import

        looks = self._looks
        centres, cohesions = looks.centres[children], looks.cohesions[children]
        weights = nnls(centres.T, looks.centres[parent])[0]
        weights /= weights.sum()
        mixture = weights @ centres
        sampling_noise = weights**2 @ ((centres**2).sum(axis=1) - cohesions)
        fit = mixture @ looks.centres[parent] / np.sqrt((mixture @ mixture - sampling_noise) * looks.cohesions[parent])

        main = children[weights.argmax()]
        is_other_thing = (looks.similarity[main, children] < _SAME_THING) | (
            self._dataset[children] == self._dataset[main]
        )
        other_weights = np.where(is_other_thing & (children != main), weights, 0)
        heaps = self._two_heaps(parent, main, children[other_weights.argmax()]) if other_weights.any() else 0
        variety = np.log(weights @ cohesions / looks.cohesions[parent])
        fit_feature = 10 * (np.clip(fit, 0.7, 1) - 0.9)
        return np.array([1, fit_feature, heaps, min(other_weights.sum(), 0.6), np.clip(variety, -0.2, 0.4)])

    def child_features(self, parent: int, children: Indices) -> Floats:
        """Return (children, 3): a constant, the likeness of the parent's best heap, and the parent's share of votes.

        Each of a child's views votes for the labels of its nearest views in the parent's data set.
        """
        looks = self._looks
        at_home = np.flatnonzero(self._dataset[looks.label_of_view] == self._dataset[parent])
        views_at_home = looks.views[at_home]
        rows = []
        for child in children:
            nearest = np.argpartition(-looks.views_of(child) @ views_at_home.T, _NEIGHBOURS)[:, :_NEIGHBOURS]
            share = np.mean(looks.label_of_view[at_home[nearest]] == parent)
            rows.append([1, 10 * (np.clip(self._best_heap(parent, child), 0.7, 1) - 0.9), share])
        return np.array(rows)

    def _two_heaps(self, parent: int, first: int, second: int) -> float:
        """Return 1 if, along the line between two labels, the parent's views spread as an even mix of theirs would.

        It is 0 if they spread no more than one label's.
        """
        line = self._looks.centres[first] - self._looks.centres[second]
        of_parent, of_first, of_second = (
            (self._looks.views_of(label) @ line).var() for label in (parent, first, second)
        )
        return float(np.clip((of_parent - (of_first + of_second) / 2) / max((line @ line / 2) ** 2, 1e-12), 0, 1))

    def _best_heap(self, parent: int, child: int) -> float:
        """Return the similarity of a child with those few of the parent's views that are most like it."""
        views, centre, of_child = self._looks.views_of(parent), self._looks.centres[child], self._looks.cohesions[child]
        ranked = views[np.argsort(-views @ centre)]
        heaps = [ranked[:size] for size in _HEAP_SIZES if size <= 0.6 * len(views)]
        return max(heap.mean(axis=0) @ centre / np.sqrt(max(cohesion(heap), of_child) * of_child) for heap in heaps)
