"""`unidist solve`: a label space from two tables, with no config."""

import math
from contextlib import suppress
from itertools import product

from unidist.errors import InputError
from unidist.labelspace import LARGEST_COST
from unidist.labelspace.formats.tables import read_labels, read_merge_costs
from unidist.labelspace.hierarchy import Kinship, with_hierarchy
from unidist.labelspace.settings import Weighting
from unidist.labelspace.solve.learn import learn_label_space
from unidist.labelspace.space import LabelSpace, label_space_bytes, read_label_space
from unidist.pipeline.publish import publishing
from unidist.pipeline.results import LABEL_SPACE, LABELS, MERGE_COSTS
from unidist.pipeline.staleness import warn_if_stale
from unidist.storage import Location


def solve_tables(
    folder: Location, output: Location, lambda_: float, weighting: Weighting, seconds: float, *, overwrite: bool = False
) -> LabelSpace:
    if not 0 <= lambda_ <= LARGEST_COST:
        raise InputError(f"--lambda: should be between 0 and {LARGEST_COST:.0f}, and is {lambda_}.")
    if not math.isfinite(seconds):
        raise InputError(f"--time-limit: should be a number of seconds, and is {seconds}.")
    labels = read_labels(folder / LABELS)
    table = read_merge_costs(folder / MERGE_COSTS, labels)
    space = learn_label_space(labels, table, lambda_, weighting, seconds=seconds)
    if (folder / LABEL_SPACE).is_file():
        with suppress(InputError):  # It may be any file of that name.
            space = with_hierarchy(space, {}, stated=_kinships(read_label_space(folder / LABEL_SPACE)))
    with publishing(output, "solve", (), overwrite=overwrite) as (_, publisher):
        publisher.publish({LABEL_SPACE: label_space_bytes(space)})
    warn_if_stale(output)
    return space


def _kinships(space: LabelSpace) -> list[Kinship]:
    return [
        link
        for child in space.classes
        for parent in child.parents
        for link in product(child.members, space.classes[parent].members)
    ]
