from typing import Annotated

import typer

from unidist.commands import ConfigFile, Overrides, Overwrite, command, read_config
from unidist.storage import locate


@command("unidist expand runs/farm kitchen.yaml")
def expand(
    base: Annotated[str, typer.Argument(metavar="RUN", help="The output of a finished run. It is only read.")],
    config: ConfigFile,
    overrides: Overrides = None,
    max_cost: Annotated[
        float, typer.Option("--max-cost", min=0, max=1, help="A label joins a class below this.")
    ] = 0.05,
    overwrite: Overwrite = False,
) -> None:
    """Add the config's new data set to a finished run."""
    from unidist.pipeline import jobs
    from unidist.report.terminal import point_to_report, print_label_space

    settings = read_config(config, overrides)
    print_label_space(jobs.expand(settings, locate(base), max_cost, overwrite=overwrite).space, settings.output)
    point_to_report(settings.output)
