"""`cost: auto`: gathering the witnesses that are at hand. One whose model cannot be had is left out, with a warning."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unidist.console import log
from unidist.data.labels import Label, references
from unidist.data.table import Floats
from unidist.errors import ModelUnavailableError
from unidist.labelspace import Group
from unidist.labelspace.formats.embeddings import embeddings_bytes, read_embeddings
from unidist.labelspace.review.findings import Findings
from unidist.labelspace.review.relations import find_relations
from unidist.labelspace.solve.expansion import standing_for_classes
from unidist.labelspace.witnesses.appearance import CropEmbeddings
from unidist.labelspace.witnesses.heads import heads_kinship, heads_witness
from unidist.labelspace.witnesses.hearing import seat_jury
from unidist.labelspace.witnesses.jury import UNRELATED, Jury, Witness
from unidist.pipeline import results
from unidist.pipeline.plan import Plan
from unidist.pipeline.stages.check import CheckedData
from unidist.pipeline.stages.embeddings import described_labels, embed_label_names, embed_sampled_crops
from unidist.pipeline.stages.pretrained import model_digest
from unidist.pipeline.workspace import Workspace


@dataclass(frozen=True)
class Hearing:
    jury: Jury  # on the fixed classes, if there are any, and then the data's labels
    embeddings: bytes | None  # crop_embeddings.npz


def hear_witnesses(workspace: Workspace, plan: Plan, data: CheckedData, detector: Findings | None) -> Hearing:
    """Seat the jury. `detector` holds what the `map` cost has measured, if there is a detector."""
    config, fixed = plan.config.unify, plan.fixed
    labels = [*(fixed.labels if fixed else ()), *data.labels]
    crops, names, absent = None, None, []
    try:
        crops = _all_crops(workspace, plan, data)
    except ModelUnavailableError as error:
        absent.append(f"{error} So the labels' crops are not compared. unify.image_model may name a folder.")
    try:
        names = embed_label_names(workspace, labels, config)
    except ModelUnavailableError as error:
        absent.append(f"{error} So names count only where they are equal. unify.text_model may name a folder.")
    for sentence in absent:
        log.warning("%s", sentence)

    described = described_labels(labels, config)
    heads, kinship = _heads(detector, standing_for_classes(fixed, data.labels)) if detector else (None, None)
    if fixed is None:
        jury = seat_jury(labels, crops, names, heads, kinship, described)
    else:  # The crops and names know the earlier run's labels, and the detector only its classes.
        count = len(fixed.classes)
        added = [(label,) for label in range(len(fixed.labels), len(labels))]
        rows = [*fixed.class_ids(fixed.labels), *range(count, count + len(added))]
        heads = heads and heads.on_classes([(row,) for row in rows])
        jury = seat_jury(labels, crops, names, heads, described=described).on_classes([*fixed.groups(labels), *added])
        jury.kinship[:count, :count] = UNRELATED
    stored = None if crops is None else embeddings_bytes(crops, labels, model_digest(config.image_model))
    return Hearing(replace(jury, absent=absent), stored)


def _all_crops(workspace: Workspace, plan: Plan, data: CheckedData) -> CropEmbeddings | None:
    """Return the crops of the earlier run's labels, if this is an expansion, and of the data's."""
    model = plan.config.unify.image_model
    if plan.base is None or plan.fixed is None:
        return embed_sampled_crops(workspace, data.datasets, model)
    file = plan.base / results.EMBEDDINGS
    if not file.is_file():
        log.warning("%s is missing, so no crops are compared. `unidist unify` writes it under the `auto` cost.", file)
        return None
    earlier = read_embeddings(file, plan.fixed.labels, model_digest(model))
    added = embed_sampled_crops(workspace, data.datasets, model)
    if added is None:
        return earlier
    return CropEmbeddings.concatenate([earlier, replace(added, label=added.label + len(plan.fixed.labels))])


def _heads(detector: Findings, shown: Sequence[Label]) -> tuple[Witness, Floats]:
    """Return the detector's witness, and its votes on parents. `shown` are its labels as users know them."""
    evidence, labels = detector.evidence, detector.labels
    assert evidence is not None
    support: dict[Group, float] = {
        group: float(detector.pays(group, detector.resampled.get(group, np.array([cost]))).mean())
        for group, cost in detector.tried.costs.items()
        if len(group) == 2
    }
    witness = heads_witness(evidence, support, labels, references(shown), detector.fixed)
    return witness, heads_kinship(evidence, find_relations(evidence, labels, detector.config.tau), witness, labels)
