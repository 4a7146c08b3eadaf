from typing import Annotated, Literal

import typer

from unidist.commands import Overwrite, command
from unidist.labelspace import LAMBDA, TIME_LIMIT
from unidist.storage import locate


@command("unidist solve runs/farm --output stricter --lambda 0.02")
def solve(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="Holds labels.csv and merge_costs.csv.")],
    output: Annotated[str, typer.Option(help="The folder for label_space.json.")],
    lambda_: Annotated[float, typer.Option("--lambda", help="What one class fewer is worth.")] = LAMBDA,
    weighting: Annotated[
        Literal["none", "size"], typer.Option(help="`size` multiplies a cost by its group's size.")
    ] = "none",
    time_limit: Annotated[
        float, typer.Option(min=0, help="After so many seconds, take the best label space found.")
    ] = TIME_LIMIT,
    overwrite: Overwrite = False,
) -> None:
    """Choose the best label space, given merge costs."""
    from unidist.pipeline.tools.solve import solve_tables
    from unidist.report.terminal import print_label_space

    space = solve_tables(locate(folder), locate(output), lambda_, weighting, time_limit, overwrite=overwrite)
    print_label_space(space, locate(output))
