from typing import Annotated

import typer

from unidist.commands import ConfigFile, Overrides, Overwrite, command, read_config
from unidist.storage import locate


@command("unidist expand runs/farm kitchen.yaml")
def expand(
    base: Annotated[str, typer.Argument(metavar="RUN", help="The output of `run` or `unify`. It is only read.")],
    config: ConfigFile,
    overrides: Overrides = None,
    max_cost: Annotated[
        float, typer.Option("--max-cost", min=0, max=1, help="The most AP that a detector may lose by a merge.")
    ] = 0.05,
    no_training: Annotated[
        bool, typer.Option("--no-training", help="Expand only the label space, even if the run has a model.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Add the config's new data set to an earlier run's label space, and to its model."""
    from unidist.pipeline import jobs
    from unidist.report.terminal import point_to_report, print_label_space

    settings = read_config(config, overrides)
    result = jobs.expand(settings, locate(base), max_cost, trains=not no_training, overwrite=overwrite)
    print_label_space(result.space, settings.output)
    point_to_report(settings.output)
