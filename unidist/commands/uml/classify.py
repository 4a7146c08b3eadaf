from typing import Annotated

import typer

from unidist.commands import command
from unidist.storage import locate


@command("unidist uml classify runs/office photos/ > classes.csv")
def classify(
    source: Annotated[str, typer.Argument(metavar="SWEEP", help="The output of a finished sweep.")],
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Images, .npz or .mat files, or folders.")],
) -> None:
    """Classify new images or features, and print CSV."""
    from unidist.uml.report.terminal import print_classes
    from unidist.uml.stages.classify import classify

    print_classes(classify(locate(source), [locate(given) for given in inputs]))
