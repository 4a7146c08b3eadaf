"""labels.csv and merge_costs.csv: all that the integer program needs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from unidist.data.labels import Label
from unidist.errors import SourceError
from unidist.labelspace import LARGEST_COST, Group
from unidist.parsing.csv_files import csv_bytes, read_csv
from unidist.parsing.text import parse_number
from unidist.storage import Location

LABELS = "labels.csv"
MERGE_COSTS = "merge_costs.csv"


@dataclass(frozen=True)
class CostTable:
    costs: dict[Group, float]
    exhaustive: bool = True  # False if a limit kept the search from trying some groups
    too_costly: dict[Group, float] = field(default_factory=dict)  # measured, but beyond tau


def labels_bytes(labels: Sequence[Label]) -> bytes:
    return csv_bytes(["dataset", "id", "name"], ((label.dataset, label.id, label.name) for label in labels))


def read_labels(source: Location) -> list[Label]:
    lines: dict[Label, int] = {}
    for line, row in read_csv(source, ["dataset", "id", "name"]):
        label = Label(row["dataset"], row["id"], row["name"] or row["id"])
        if not label.dataset or not label.id:
            raise SourceError(source, "a label needs a data set and an id.", f"line {line}")
        if label in lines:
            raise SourceError(source, f"{_member(label)} is on line {lines[label]} too. Keep one.", f"line {line}")
        lines[label] = line
    if not lines:
        raise SourceError(source, "there are no labels below the header.")
    return list(lines)


def merge_costs_bytes(
    table: CostTable, labels: Sequence[Label], evidence: Mapping[Group, Mapping[str, object]]
) -> bytes:
    """Return merge_costs.csv. `evidence` holds each group's further cells, by column."""
    columns = list(next(iter(evidence.values()), ()))
    rows = []
    for group, cost in sorted(table.costs.items()):
        members = ";".join(_member(labels[member]) for member in group)
        cells = [evidence[group][column] for column in columns]
        rows.append([members, repr(cost), *cells, str(table.exhaustive).lower()])
    return csv_bytes(["members", "cost", *columns, "exhaustive"], rows)


def read_merge_costs(source: Location, labels: Sequence[Label]) -> CostTable:
    position = {label: index for index, label in enumerate(labels)}
    costs: dict[Group, float] = {}
    exhaustive = True
    for line, row in read_csv(source, ["members", "cost"]):
        try:
            group = _parse_group(row["members"], position)
            cost = _parse_cost(row["cost"])
            if costs.setdefault(group, cost) != cost:
                raise ValueError("an earlier line gives this group another cost. Keep one")
        except ValueError as error:
            raise SourceError(source, f"{error}.", f"line {line}") from error
        exhaustive &= row.get("exhaustive", "").lower() not in {"false", "no", "0"}
    return CostTable(costs, exhaustive)


def _member(label: Label) -> str:
    """Write a label as `dataset:id`, with the separators in either part percent-encoded."""
    return ":".join(re.sub("[%:;]", lambda found: f"%{ord(found[0]):02X}", part) for part in (label.dataset, label.id))


def _parse_group(cell: str, position: Mapping[Label, int]) -> Group:
    members = []
    for text in cell.split(";"):
        dataset, _, label_id = (unquote(part.strip()) for part in text.partition(":"))
        members.append(Label(dataset, label_id))
        if members[-1] not in position:
            raise ValueError(f"'{text}' is not in {LABELS}. Write members as dataset:id;dataset:id")
    if len(members) < 2 or len({member.dataset for member in members}) < len(members):
        raise ValueError("a group needs two or more labels, each from another data set")
    return tuple(sorted(position[member] for member in members))


def _parse_cost(cell: str) -> float:
    try:
        cost = parse_number(cell)
    except ValueError:
        cost = math.nan
    if not abs(cost) <= LARGEST_COST:
        raise ValueError(f"the cost should be a number within ±{LARGEST_COST:.0f}, and is '{cell}'")
    return cost
