from typing import Annotated

import typer

from unidist.commands import Overrides, command
from unidist.storage import locate


@command("unidist doctor --output s3://bucket/runs")
def doctor(
    overrides: Overrides = None,
    output: Annotated[
        str | None, typer.Option(help="The storage to try. Nothing stays there. Default: a temporary folder.")
    ] = None,
) -> None:
    """Try out this machine or cluster: versions, GPUs, storage, and a few steps of training."""
    from unidist.pipeline.tools.doctor import examine

    for finding in examine(locate(output) if output else None, overrides or ()):
        print(finding, flush=True)
