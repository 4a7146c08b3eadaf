"""A label space as people type it into a spreadsheet: a column for each data set, or a row for each label."""

from collections.abc import Iterator, Sequence

from unidist.console import log
from unidist.data.labels import Label
from unidist.errors import SourceError, some
from unidist.labelspace.space import LabelSpace, name_classes, validated
from unidist.parsing.csv_files import column_names, read_csv
from unidist.storage import Location

_CLASS_COLUMNS = ("class", "class_name", "unified", "key", "name")
_LABEL_COLUMNS = ("label", "name")
_NOTE_COLUMNS = ("", "note", "notes", "comment", "comments")

# A class, by its name or else its line number, and one of its labels. None only says that the class exists.
Member = tuple[str | int, Label | None]


def read_name_table(source: Location, datasets: Sequence[str] = ()) -> LabelSpace:
    """Read a table of names. If the `datasets` are known, all other columns are taken for notes."""
    columns = column_names(source)
    if repeated := [column for column in columns if columns.count(column) > 1 and column not in _NOTE_COLUMNS]:
        raise SourceError(source, f"has two columns called '{repeated[0]}'. Keep one.")
    rows = read_csv(source, [])
    if "dataset" in columns:
        members = list(_one_in_each_row(rows, columns, source))
    else:
        members = list(_one_in_each_cell(rows, columns, [name.lower() for name in datasets], source))
    labels: list[Label] = []
    groups: dict[str | int, tuple[int, ...]] = {}
    for unified, label in members:
        groups.setdefault(unified, ())
        if label:
            groups[unified] += (len(labels),)
            labels.append(label)
    if not labels:
        raise SourceError(source, "found no labels below the header.")
    chosen = {index: name for index, name in enumerate(groups) if isinstance(name, str)}
    classes = name_classes(list(groups.values()), labels, chosen)
    return validated(LabelSpace(classes, has_ids=False), source)


def _one_in_each_row(rows: list[tuple[int, dict[str, str]]], columns: list[str], source: Location) -> Iterator[Member]:
    of_label = next((column for column in _LABEL_COLUMNS if column in columns), None)
    of_class = next((column for column in _CLASS_COLUMNS if column in columns and column != of_label), None)
    if of_label is None or of_class is None:
        raise SourceError(source, "beside `dataset`, the columns should be called `label` and `class`.")
    for line, row in rows:
        if row["dataset"] and row[of_label]:
            yield row[of_class] or line, Label(row["dataset"].lower(), row[of_label], row[of_label])
        elif row[of_class] and not (row["dataset"] or row[of_label]):
            yield row[of_class], None
        else:
            raise SourceError(source, "names no data set, or no label. Fill both in.", f"line {line}")


def _one_in_each_cell(
    rows: list[tuple[int, dict[str, str]]], columns: list[str], datasets: list[str], source: Location
) -> Iterator[Member]:
    of_class = next((column for column in _CLASS_COLUMNS if column in columns and column not in datasets), None)
    others = [column for column in columns if column in datasets or column not in (of_class, *_NOTE_COLUMNS)]
    dataset_of = {column: column if column in datasets else column.removesuffix("_name") for column in others}
    unknown = [column for column in others if datasets and dataset_of[column] not in datasets]
    if unknown == others:
        raise SourceError(source, f"no column is called like a data set. The header has {some(columns)}.")
    if unknown:
        log.warning("%s: these columns are no data set of the config, and are passed over: %s.", source, some(unknown))
    for line, row in rows:
        if of_class and any(map(str.isalnum, row[of_class])):  # A row of dashes or backticks is no class.
            yield row[of_class], None
        for column in others:
            if row[column] and column not in unknown:
                yield (of_class and row[of_class]) or line, Label(dataset_of[column], row[column], row[column])
