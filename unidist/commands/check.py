import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import typer

from unidist.commands import AsJson, ConfigFile, Overrides, command, read_config


@command("unidist check farm.yaml --json")
def check(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Read the data sets, and list what is wrong with them."""
    from unidist.data.labels import printed_names
    from unidist.pipeline import queries
    from unidist.report.terminal import say

    settings = read_config(config, overrides)
    datasets, problems = queries.check(settings, in_full=as_json)
    counts: dict[str, dict[str, Any]] = {dataset.name: {} for dataset in datasets}
    for dataset in datasets:
        for split, annotations in dataset.splits.items():
            boxes = dict(zip(printed_names(dataset.labels), annotations.boxes_per_label().tolist(), strict=True))
            counts[dataset.name][split] = {"images": len(annotations.images), "boxes": boxes}
    errors = sum(problem.severity == "error" for problem in problems)

    if as_json:
        unseen = {"unseen": {name: counts.pop(name) for name in settings.unseen}} if settings.unseen else {}
        print(json.dumps({"datasets": counts, **unseen, "problems": list(map(asdict, problems))}, indent=2))
    else:
        for name, splits in counts.items():
            if splits:
                _print_counts(name, splits)
        for problem in problems:
            say(f"{problem.severity}: {problem}")
        say(f"Errors: {errors}. Warnings: {len(problems) - errors}.")
    if errors:
        raise typer.Exit(2)


def _print_counts(dataset: str, splits: Mapping[str, Any]) -> None:
    from unidist.report.terminal import print_table

    columns = list(splits.values())
    rows = [[label, *(str(column["boxes"][label]) for column in columns)] for label in columns[0]["boxes"]]
    rows.append(["all boxes", *(str(sum(column["boxes"].values())) for column in columns)])
    rows.append(["images", *(str(column["images"]) for column in columns)])
    print_table([dataset, *splits], rows, text_columns=1)
