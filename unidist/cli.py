"""The `unidist` program: its list of commands, and how it starts and ends."""

import io
import signal
import sys
import warnings
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from unidist.commands.audit import audit
from unidist.commands.check import check
from unidist.commands.compare import compare
from unidist.commands.convert import convert
from unidist.commands.demo import demo
from unidist.commands.deploy import deploy
from unidist.commands.detect import detect
from unidist.commands.doctor import doctor
from unidist.commands.evaluate import evaluate
from unidist.commands.expand import expand
from unidist.commands.explain import explain
from unidist.commands.export import export
from unidist.commands.init import init
from unidist.commands.predict import predict
from unidist.commands.report import report
from unidist.commands.run import run
from unidist.commands.score import score
from unidist.commands.solve import solve
from unidist.commands.status import status
from unidist.commands.train import train
from unidist.commands.tune import tune
from unidist.commands.uml.classify import classify
from unidist.commands.uml.experiments import experiments
from unidist.commands.uml.fetch import fetch
from unidist.commands.uml.sweep import sweep
from unidist.commands.unify import unify
from unidist.console import log, show_logs
from unidist.errors import InputError, UnidistError
from unidist.version import __version__

uml = typer.Typer(
    name="uml",
    help="Learn a metric that carries over to unseen data sets.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
for command in (fetch, sweep, classify, experiments):
    uml.add_typer(command)

_BY_JOB = {
    "From data sets to a detector": (init, check, unify, run, demo),
    "Use a detector": (detect, deploy, score),
    "Mend and export the data": (audit, export),
    "Work on a label space": (report, explain, expand, compare, convert),
    "Improve and watch a training": (tune, status, doctor),
    "The papers' steps, one by one": (train, predict, solve, evaluate, uml),
}


class _CommandsByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for job, apps in _BY_JOB.items():
            commands = map(typer.main.get_command, apps)
            with formatter.section(job):
                formatter.write_dl([(f"{each.name:8}", each.get_short_help_str(limit=120)) for each in commands])


app = typer.Typer(
    cls=_CommandsByJob,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in chain(*_BY_JOB.values()):
    app.add_typer(command)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input exits with 2, any other failure with 1."""
    show_logs()
    warnings.filterwarnings("ignore", "Image size .* decompression bomb")  # Pillow refuses the far larger ones.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot show is no reason to fail.
        sys.stdout.reconfigure(errors="backslashreplace")
    # `ray job stop` sends SIGTERM, and a lost lease acts as SIGINT.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        app(arguments, prog_name="unidist")
    except UnidistError as error:
        log.error("%s", error)
        sys.exit(2 if isinstance(error, InputError) else 1)


@app.callback(invoke_without_command=True)
def _top(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Turn object-detection data sets with clashing labels into one label space and one detector."""
    if version:
        print(__version__)
        raise typer.Exit
