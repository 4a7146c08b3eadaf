"""`unidist solve`: a label space from two tables, outside any run."""

from unidist.errors import InputError
from unidist.labelspace import LARGEST_COST
from unidist.labelspace import space as space_file
from unidist.labelspace.formats.tables import LABELS, MERGE_COSTS, read_labels, read_merge_costs
from unidist.labelspace.settings import Weighting
from unidist.labelspace.solve.learn import learn_label_space
from unidist.labelspace.space import LabelSpace, label_space_bytes
from unidist.storage import Location


def solve_tables(folder: Location, output: Location, lambda_: float, weighting: Weighting) -> LabelSpace:
    if not 0 <= lambda_ <= LARGEST_COST:
        raise InputError(f"--lambda: should be between 0 and {LARGEST_COST:.0f}, and is {lambda_}.")
    labels = read_labels(folder / LABELS)
    space = learn_label_space(labels, read_merge_costs(folder / MERGE_COSTS, labels), lambda_, weighting)
    (output / space_file.FILE).write(label_space_bytes(space))
    return space
