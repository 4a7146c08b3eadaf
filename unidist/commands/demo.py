from typing import Annotated

import typer

from unidist.commands import Overrides, Overwrite, command
from unidist.errors import UnidistError
from unidist.storage import locate


@command("unidist demo --output runs/demo")
def demo(
    overrides: Overrides = None,
    output: Annotated[str, typer.Option(help="Where the data and the results go.")] = "runs/demo",
    seed: Annotated[int, typer.Option(min=0, help="Seeds the images and the training.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Run the whole job on generated data."""
    from unidist.pipeline.tools.demo import is_planted, run_demo
    from unidist.report.terminal import print_run

    result = run_demo(locate(output), seed, overrides or (), overwrite=overwrite)
    print_run(result.space, result.metrics, locate(output))
    if not is_planted(result.space):
        raise UnidistError("This is not the label space that was planted in the images.")
    print("This is the label space that was planted in the images.")
