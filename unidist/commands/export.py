from typing import Annotated, Literal

import typer

from unidist.commands import ConfigFile, Overrides, command, read_config
from unidist.storage import locate


@command("unidist export farm.yaml --output relabelled --complete --copy")
def export(
    config: ConfigFile,
    output: Annotated[str, typer.Option(help="A new folder for the data set.")],
    overrides: Overrides = None,
    form: Annotated[
        Literal["coco", "yolo"], typer.Option("--format", help="The form in which each source is also given alone.")
    ] = "coco",
    complete: Annotated[
        bool, typer.Option("--complete", help="Add the trained model's boxes of the classes that a source lacks.")
    ] = False,
    copy: Annotated[bool, typer.Option("--copy", help="Copy the images, so that the folder can be moved.")] = False,
) -> None:
    """Write one data set with the unified labels, for other trainers."""
    from unidist.pipeline.tools.export import export_datasets
    from unidist.report.terminal import print_table, say

    summary = export_datasets(read_config(config, overrides), locate(output), form, completes=complete, copies=copy)
    print_table(summary.header, summary.rows, text_columns=2)
    say(f"The data set is in {locate(output)}. Its README.md says how to load it.")
