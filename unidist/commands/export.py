from typing import Annotated, Literal

import typer

from unidist.commands import ConfigFile, Overrides, command, read_config
from unidist.storage import locate


@command("unidist export farm.yaml --output relabelled --format yolo")
def export(
    config: ConfigFile,
    output: Annotated[str, typer.Option(help="A new folder for the data sets.")],
    overrides: Overrides = None,
    form: Annotated[Literal["coco", "yolo"], typer.Option("--format")] = "coco",
) -> None:
    """Write the data sets with the unified labels, for other trainers."""
    from unidist.pipeline.tools.export import export_datasets

    export_datasets(read_config(config, overrides), locate(output), form)
    print(f"The data sets are in {locate(output)}. export.json lists the classes that each leaves unlabelled.")
