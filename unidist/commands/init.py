from typing import Annotated

import typer

from unidist.commands import command
from unidist.console import printable
from unidist.storage import locate


@command("unidist init orchard/ market/ --output farm.yaml")
def init(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="A folder for each data set, here or on S3.")],
    output: Annotated[str, typer.Option(help="The config to write.")] = "unidist.yaml",
) -> None:
    """Look at data sets' folders, and write a config for them."""
    from unidist.pipeline.tools.init import write_config

    print(printable(write_config([locate(folder) for folder in folders], locate(output))))
    print(f"This is now in {output}. Next: unidist check {output}, then unidist unify {output}")
