from typing import Annotated

import typer

from unidist.commands import ConfigFile, Overrides, command, read_config
from unidist.console import printable


@command("unidist explain farm.yaml orchard:pear market:pear")
def explain(
    config: ConfigFile,
    first: Annotated[str, typer.Argument(help="A label, as dataset:name.")],
    second: Annotated[str, typer.Argument(help="Another label.")],
    overrides: Overrides = None,
) -> None:
    """Say why two labels were merged, or were not."""
    from unidist.pipeline import queries

    print(printable("\n".join(queries.explain(read_config(config, overrides), first, second))))
