"""Results as tables on standard output. Names are printed as text, never as markup."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from unidist.console import printable
from unidist.data.checks.problems import Problem
from unidist.data.dataset import Dataset
from unidist.data.labels import printed_names, references
from unidist.labelspace import space as space_file
from unidist.labelspace.compare import Comparison
from unidist.labelspace.space import LabelSpace, read_label_space
from unidist.models import MODEL
from unidist.report import REPORT, metrics
from unidist.report.status import Status
from unidist.report.words import figure
from unidist.storage import Location


def say(*lines: str) -> None:
    print(*map(_on_one_line, lines), sep="\n")


def _on_one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> None:
    """The first `text_columns` align left, the others right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for position, title in enumerate(header):
        table.add_column(printable(title), justify="left" if position < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_on_one_line, row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(table)


def print_check(
    datasets: Sequence[Dataset], unseen: Sequence[str], problems: Sequence[Problem], *, as_json: bool
) -> None:
    counts: dict[str, dict[str, Any]] = {dataset.name: {} for dataset in datasets}
    for dataset in datasets:
        for split, annotations in dataset.splits.items():
            boxes = dict(zip(printed_names(dataset.labels), annotations.boxes_per_label().tolist(), strict=True))
            counts[dataset.name][split] = {"images": len(annotations.images), "boxes": boxes}
    if as_json:
        apart = {"unseen": {name: counts.pop(name) for name in unseen}} if unseen else {}
        print(json.dumps({"datasets": counts, **apart, "problems": [asdict(own) for own in problems]}, indent=2))
        return
    for dataset in (own for own in datasets if own.splits):
        splits = counts[dataset.name].values()
        rows = [[name, *(str(own["boxes"][name]) for own in splits)] for name in printed_names(dataset.labels)]
        rows.append(["all boxes", *(str(sum(own["boxes"].values())) for own in splits)])
        rows.append(["images", *(str(own["images"]) for own in splits)])
        print_table([dataset.name, *dataset.splits], rows, text_columns=1)
    for problem in problems:
        say(f"{problem.severity}: {problem}")
    errors = sum(problem.severity == "error" for problem in problems)
    say(f"Errors: {errors}. Warnings: {len(problems) - errors}.")


def print_scores(scores: Mapping[str, Any], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    rows = (
        [name, str(own["boxes"]), figure(own["AP"]), figure(own["AP50"])]
        for name, own in scores["classes"].items()
        if own["boxes"]
    )
    print_table(["class", "boxes", "AP", "AP50"], rows, text_columns=1)
    figures = {name: figure(value) for name, value in scores.items() if name != "classes"}
    print_table(list(figures), [list(figures.values())], text_columns=0)


def print_label_space(space: LabelSpace, output: Location, *, with_report: bool = False) -> None:
    """List the classes that merge labels."""
    known = dict(zip(space.labels, references(space.labels), strict=True))
    merged = [own for own in space.classes if len(own.members) > 1]
    if merged:
        rows = ([own.name, ", ".join(known[member] for member in own.members)] for own in merged)
        print_table(["class", "labels"], rows, text_columns=2)
    say(f"{len(known)} labels make {len(space.classes)} classes: {output / space_file.FILE}")
    if with_report:
        point_to_report(output)


def point_to_report(output: Location) -> None:
    say(f"Open {output / REPORT}")


def print_comparison(comparison: Comparison, files: Sequence[str], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(comparison), indent=2))
        return
    for file, pairs, labels in zip(files, comparison.pairs_only_in, comparison.labels_only_in, strict=True):
        if pairs:
            say(f"Merged only in {file}:", *(f"  {first} + {second}" for first, second in pairs))
        if labels:
            say(f"Labels only in {file}: {', '.join(labels)}")
    for file, classes, merged in zip(files, comparison.classes, comparison.merged_pairs, strict=True):
        say(f"{file}: {classes} classes, {merged} merged pairs.")
    say(f"They share {comparison.shared_pairs} merged pairs.")


def print_run(output: Location) -> None:
    """List each class's AP on the validation sets."""
    scores = metrics.read_metrics(output / metrics.FILE)
    models = [name for name in metrics.MODELS if scores[name]]
    # A later `unify` may have replaced the label space at the top; the model keeps its own.
    space = read_label_space((output / MODEL if scores["unified"] else output) / space_file.FILE)
    names = dict(zip(space.labels, printed_names(space.labels), strict=True))

    def figures(entries: Sequence[dict[str, Any]]) -> list[str]:
        return [*(figure(entry["AP50"]) for entry in entries), figure(entries[-1]["AP"])]

    if models:
        rows = []
        for unified in space.classes:
            for position, label in enumerate(unified.members):
                entries = [
                    scores[model].get(label.dataset, {}).get("classes", {}).get(names[label]) for model in models
                ]
                cells = [str(entries[0]["boxes"]), *figures(entries)] if entries[0] else []
                rows.append(["" if position else unified.name, f"{label.dataset}:{names[label]}", *cells])
        rows.append([])
        for dataset in scores[models[0]]:
            rows.append(["mean", dataset, "", *figures([scores[model][dataset] for model in models])])
        header = ["class", "label", "val boxes", *(f"{model}\nAP50" for model in models), f"{models[-1]}\nAP"]
        print_table(header, rows, text_columns=2)
    for name, own in scores[models[-1]].items() if models else ():
        if "masks" in own:
            say(f"{name}, masks: AP {figure(own['masks']['AP'])}, AP50 {figure(own['masks']['AP50'])}.")
    for name, own in scores["unseen"].items():
        say(f"{name}, unseen: mEAP {figure(own['AP'])}, mEAP50 {figure(own['AP50'])}, matched by {own['matching']}.")
    say(f"{len(names)} labels make {len(space.classes)} classes. The results are in {output}")
    point_to_report(output)


def print_status(status: Status, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(status), indent=2))
        return
    advice = "" if status.state in ("running", "finished") else " Run it again to resume."
    say(f"unidist {status.command}: {status.state}.{advice}")
    if status.activity:
        say(str(status.activity))
    rows = ([name, str(own.finished), str(len(own.unfinished) or "")] for name, own in status.stages.items())
    print_table(["stage", "finished", "unfinished"], rows, text_columns=1)
    for own in (own for stages in status.stages.values() for own in stages.unfinished if own.checkpoint):
        say(f"{own.folder} has a checkpoint after step {own.checkpoint}, and takes {own.bytes / 1e6:.0f} MB.")
    scores = [
        [model, name, figure(own["AP"]), figure(own["AP50"])]
        for model, by_dataset in status.metrics.items()
        for name, own in by_dataset.items()
    ]
    if scores:
        print_table(["model", "data set", "AP", "AP50"], scores, text_columns=2)
    if status.verdict:
        say(status.verdict)
    if status.error:
        say(*f"The last error: {status.error}".splitlines())
