"""Embeddings with a planted answer. A thing is a letter, and its crops scatter around a direction of its own."""

from dataclasses import dataclass

import numpy as np

from unidist.data.labels import Label, references
from unidist.labelspace.hierarchy import with_hierarchy
from unidist.labelspace.review.cases import Review
from unidist.labelspace.review.findings import VoteFindings
from unidist.labelspace.review.unsure import unsure_pairs
from unidist.labelspace.settings import UnifyConfig
from unidist.labelspace.solve.learn import learn_label_space
from unidist.labelspace.solve.rules import resolve_rules
from unidist.labelspace.witnesses.appearance import CropEmbeddings
from unidist.labelspace.witnesses.voting import cost_by_votes

DIMENSIONS = 256


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def direction(word):
    return unit(np.random.default_rng(list(word.encode())).normal(size=DIMENSIONS))


def labels_of(sets):
    return [Label(dataset, str(index), name) for dataset, names in sets.items() for index, name in enumerate(names)]


def plant(sets, images=None, tiny=(), look=0.2, seed=0):
    """Return the labels and their crops. `sets` gives the things that each label covers, as in `Farm.plant`.

    A label has 30 `images` unless that says otherwise. Most crops of the `tiny` labels are blurred.
    """
    random, labels, parts = np.random.default_rng(seed), labels_of(sets), []
    for position, (label, name) in enumerate(zip(labels, references(labels), strict=True)):
        count, things = (images or {}).get(name, 30), sets[label.dataset][label.name]
        side = random.choice([8, 12, 16, 32] if name in tiny else [48, 100, 200], count).astype(float)
        vector = np.array([direction(things[row % len(things)]) for row in range(count)]).reshape(-1, DIMENSIONS)
        vector += direction("any photo") + look * direction(label.dataset + " look")
        vector += unit(random.normal(size=vector.shape)) + np.log2(64 / side).clip(0)[:, None] * direction("blur")
        parts.append(CropEmbeddings(np.full(count, position), np.arange(count), side, unit(vector)))
    return labels, CropEmbeddings.concatenate(parts)


@dataclass
class Verdict:
    merged: list[str]  # each class's members in one string
    parents: set[tuple[str, str]]  # class names
    unsure: list[tuple[str, str, bool]]


def decide(labels, votes, **settings):
    config, names = UnifyConfig(**settings), references(labels)
    rules = resolve_rules({"unify.": config}, labels).with_learned_parents(votes.parents)
    findings = VoteFindings(labels, config, cost_by_votes(votes, labels, rules, config), votes)
    space = learn_label_space(labels, findings.candidates, config.lambda_, config.weighting, rules)
    space = with_hierarchy(space, {}, learned=[(labels[low], labels[high]) for low, high in rules.learned_parents])
    return Verdict(
        sorted(" ".join(names[label] for label in group) for group in space.groups(labels) if len(group) > 1),
        {(own.name, space.classes[parent].name) for own in space.classes for parent in own.parents},
        [(names[own.first], names[own.second], own.is_merged) for own in unsure_pairs(Review(findings, rules, space))],
    )
