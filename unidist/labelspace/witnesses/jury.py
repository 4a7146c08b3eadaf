"""Adding the witnesses' votes up: to a cost for the solver, and to the pairs that a person should look at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from unidist.data.labels import Label
from unidist.data.table import Flags, Floats
from unidist.labelspace import LAMBDA, Group
from unidist.labelspace.costs.evidence import pairs_across_datasets

# A pair that the witnesses are undecided on costs the default lambda. A vote of -2 brings it to the default tau.
_COST_OF_A_VOTE = 0.05
_CLEAR = 2.0  # a vote from which a witness has an opinion
_SURE = 3.0  # a sum of votes
_SURE_ALONE = 5.0  # a vote that no other witness checks


@dataclass(frozen=True)
class Witness:
    name: str  # a plural, as in "the names"
    similarity: Floats  # (labels, labels), about 0 to 1; NaN where the witness abstains
    votes: Floats  # (labels, labels); 0 where it abstains
    abstains: Mapping[int, str]  # why it says nothing about a label

    def statement(self, first: int, second: int) -> str:
        """Return its judgement of a pair, as a sentence without a full stop."""
        if np.isnan(self.similarity[first, second]):
            reasons = dict.fromkeys(self.abstains[label] for label in (first, second) if label in self.abstains)
            return f"the {self.name} say nothing, since {' and '.join(reasons)}"
        vote = self.votes[first, second]
        verb = "speak" if abs(vote) >= _CLEAR else "speak weakly"
        side = "for" if vote > 0 else "against"
        return (
            f"the {self.name} {verb} {side} a merge (similarity {self.similarity[first, second]:.2f}, vote {vote:+.1f})"
        )


@dataclass(frozen=True)
class Jury:
    witnesses: Sequence[Witness]

    @cached_property
    def votes(self) -> Floats:
        """(labels, labels): the sum of all witnesses' votes, with a zero diagonal."""
        votes = np.sum([witness.votes for witness in self.witnesses], axis=0)
        np.fill_diagonal(votes, 0)
        return votes

    def costs(self, groups: list[Group]) -> list[float]:
        """Return the groups' costs. At the default lambda, a label joins a group if its votes there add up above 0."""
        rows = self.votes.tolist() if groups else []
        return [
            LAMBDA * (len(group) - 1) - _COST_OF_A_VOTE * sum(rows[one][other] for one, other in combinations(group, 2))
            for group in groups
        ]

    def pairs(self, labels: Sequence[Label], tau: float) -> list[Group]:
        """Return the pairs of labels from different data sets that cost at most tau."""
        return pairs_across_datasets(LAMBDA - _COST_OF_A_VOTE * self.votes <= tau, labels)

    def statements(self, first: int, second: int) -> list[str]:
        return [witness.statement(first, second) for witness in self.witnesses]

    @cached_property
    def doubts_merge(self) -> Flags:
        """(labels, labels): whether a merged pair is unsure. The vote is close or split, or rests on one witness."""
        speakers = np.sum([~np.isnan(witness.similarity) for witness in self.witnesses], axis=0)
        has_opponent = np.any([witness.votes <= -_CLEAR for witness in self.witnesses], axis=0)
        return has_opponent | (self.votes < np.where(speakers > 1, _SURE, _SURE_ALONE))

    @cached_property
    def doubts_separation(self) -> Flags:
        """(labels, labels): whether a pair that stays apart is unsure. The vote is close, or a witness is for it."""
        has_supporter = np.any([witness.votes > 0 for witness in self.witnesses], axis=0)
        has_clear_supporter = np.any([witness.votes >= _CLEAR for witness in self.witnesses], axis=0)
        return has_clear_supporter | (has_supporter & (self.votes > -_SURE))
