from typing import Annotated, Literal

import typer

from unidist.commands import ConfigFile, Overrides, Overwrite, command, read_config


@command("unidist train farm.yaml --stage unified")
def train(
    config: ConfigFile,
    overrides: Overrides = None,
    stage: Annotated[
        Literal["partitioned", "unified"] | None, typer.Option(help="Which model. The default is the config's first.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train the partitioned or the unified model."""
    from unidist.pipeline import jobs

    model = jobs.train(read_config(config, overrides), stage, overwrite=overwrite)
    print(f"The {model.name} model is in {model.stage.folder}")
