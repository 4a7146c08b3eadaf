from typing import Annotated, Literal

import typer

from unidist.commands import Overwrite, SpaceFile, command, read_config
from unidist.storage import locate


@command("unidist convert runs/farm farm.csv --format unidet-csv")
def convert(
    source: SpaceFile,
    target: Annotated[str, typer.Argument(help="The file to write.")],
    form: Annotated[Literal["unidist", "unidet-csv", "unidet-json", "rvc"], typer.Option("--format")] = "unidist",
    config: Annotated[str | None, typer.Option(help="Take the labels' ids from this config's data sets.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a label space in another format."""
    from unidist.pipeline.tools.convert import convert_label_space

    settings = read_config(config) if config else None
    convert_label_space(locate(source), locate(target), form, settings, overwrite=overwrite)
    print(f"The label space is in {locate(target)}")
