"""A file for each command: parse, call, print. Each imports what it needs when it runs, so `--help` starts at once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unidist.storage import locate

if TYPE_CHECKING:
    from unidist.config import Config

ConfigFile = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file, on disk or on S3.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to override, as in train.steps=100.")
]
SpaceFile = Annotated[str, typer.Argument(help="A run's output, or a label space in our, UniDet's or RVC's format.")]
ModelFolder = Annotated[str, typer.Argument(metavar="RUN", help="A run's output, or a model's folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that unidist did not write.")]


def command(example: str) -> Callable[[Callable[..., Any]], typer.Typer]:
    """Make a function a command of its name, whose help ends with an example."""

    def as_app(function: Callable[..., Any]) -> typer.Typer:
        app = typer.Typer()
        app.command(epilog=f"Example: {example}")(function)
        return app

    return as_app


def read_config(file: str, overrides: list[str] | None = None) -> "Config":
    from unidist.config import load_config

    return load_config(locate(file), overrides or ())
