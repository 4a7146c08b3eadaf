"""The commands. Each imports what it needs, so that `--help` and the light commands start at once."""

import io
import signal
import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from unidist.console import log, printable, show_logs
from unidist.errors import InputError, UnidistError
from unidist.labelspace import LAMBDA
from unidist.storage import locate
from unidist.version import __version__

if TYPE_CHECKING:
    from unidist.config import Config
    from unidist.uml.config import SweepConfig

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

uml = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(uml, name="uml", help="Learn a metric that carries over to unseen data sets.")

ConfigFile = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file, on disk or on S3.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings to override, as in train.steps=100."),
]
SpaceFile = Annotated[str, typer.Argument(help="A run's output, or a label space in our, UniDet's or RVC's format.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def main(arguments: list[str] | None = None) -> None:
    """Bad input exits with 2, any other failure with 1."""
    show_logs()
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


def _load(config: str, overrides: list[str] | None) -> "Config":
    from unidist.config import load_config

    return load_config(locate(config), overrides or ())


def _load_sweep(config: str, overrides: list[str] | None) -> "SweepConfig":
    from unidist.uml.config import load_sweep_config

    return load_sweep_config(locate(config), overrides or ())


@app.callback(invoke_without_command=True)
def _top(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Turn object-detection data sets with clashing labels into one label space and one detector."""
    if version:
        print(__version__)
        raise typer.Exit


@app.command(epilog="Example: unidist demo --output runs/demo")
def demo(
    overrides: Overrides = None,
    output: Annotated[str, typer.Option(help="Where the data and the results go.")] = "runs/demo",
    seed: Annotated[int, typer.Option(min=0, help="Seeds the images and the training.")] = 0,
) -> None:
    """Run the whole job on generated data."""
    from unidist.pipeline.demo import run_demo
    from unidist.report.terminal import print_run

    found = run_demo(locate(output), seed, overrides or ())
    print_run(locate(output))
    if not found:
        raise UnidistError("This is not the label space that was planted in the images.")
    print("This is the label space that was planted in the images.")


@app.command(epilog="Example: unidist init orchard/ market/ --output farm.yaml")
def init(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="A folder for each data set, here or on S3.")],
    output: Annotated[str, typer.Option(help="The config to write.")] = "unidist.yaml",
) -> None:
    """Look at data sets' folders, and write a config for them."""
    from unidist.pipeline.init import write_config

    print(printable(write_config([locate(folder) for folder in folders], locate(output))))
    print(f"This is now in {output}. Next: unidist check {output}, then unidist run {output}")


@app.command(epilog="Example: unidist run farm.yaml output=s3://bucket/farm")
def run(config: ConfigFile, overrides: Overrides = None) -> None:
    """Run the whole job, or what is left of it."""
    from unidist.pipeline.steps import run_job
    from unidist.report.terminal import print_run

    settings = _load(config, overrides)
    run_job(settings)
    print_run(settings.output)


@app.command(epilog="Example: unidist check farm.yaml --json")
def check(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Read the data sets, and list what is wrong with them."""
    from unidist.data.checks.problems import KEPT_PER_KIND, SHOWN_PER_KIND
    from unidist.pipeline.steps import check_step
    from unidist.report.terminal import print_check

    settings = _load(config, overrides)
    datasets, problems = check_step(settings, KEPT_PER_KIND if as_json else SHOWN_PER_KIND)
    print_check(datasets, list(settings.unseen), problems, as_json=as_json)
    if any(problem.severity == "error" for problem in problems):
        raise typer.Exit(2)


@app.command(epilog="Example: unidist train farm.yaml --stage unified")
def train(
    config: ConfigFile,
    overrides: Overrides = None,
    stage: Annotated[
        Literal["partitioned", "unified"] | None, typer.Option(help="Which model. The default is the config's first.")
    ] = None,
) -> None:
    """Train the partitioned or the unified model."""
    from unidist.pipeline.steps import train_step

    model = train_step(_load(config, overrides), stage)
    print(f"The {model.stage.name} model is in {model.stage.folder}")


@app.command(epilog="Example: unidist predict farm.yaml")
def predict(config: ConfigFile, overrides: Overrides = None) -> None:
    """Run every head of the partitioned model on every validation set."""
    from unidist.pipeline.steps import predict_step

    print(f"Each head's COCO result file for each validation set is in {predict_step(_load(config, overrides))}")


@app.command(epilog="Example: unidist unify farm.yaml unify.lambda=0.05")
def unify(config: ConfigFile, overrides: Overrides = None) -> None:
    """Compute merge costs, and learn the label space."""
    from unidist.pipeline.steps import unify_step
    from unidist.report.terminal import print_label_space

    settings = _load(config, overrides)
    print_label_space(unify_step(settings), settings.output)
    log.info("`unidist report` with this config shows the merges side by side.")


@app.command(epilog="Example: unidist solve runs/farm --output stricter --lambda 0.02")
def solve(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="Holds labels.csv and merge_costs.csv.")],
    output: Annotated[str, typer.Option(help="The folder for label_space.json.")],
    lambda_: Annotated[float, typer.Option("--lambda", help="What one class fewer is worth.")] = LAMBDA,
    weighting: Annotated[
        Literal["none", "size"], typer.Option(help="`size` multiplies a cost by its group's size.")
    ] = "none",
) -> None:
    """Choose the best label space, given merge costs."""
    from unidist.pipeline.solve import solve_tables
    from unidist.report.terminal import print_label_space

    print_label_space(solve_tables(locate(folder), locate(output), lambda_, weighting), locate(output))


@app.command(epilog="Example: unidist score instances_val2017.json results.json --masks")
def score(
    truth: Annotated[str, typer.Argument(help="Annotations, in any format that a config takes.")],
    results: Annotated[str, typer.Argument(help="A COCO result file, or Open Images' CSV.")],
    protocol: Annotated[
        Literal["coco", "openimages", "lvis"] | None, typer.Option(help="Whose rules. The default follows the format.")
    ] = None,
    masks: Annotated[bool, typer.Option("--masks", help="Compare masks, not boxes.")] = False,
    images: Annotated[str | None, typer.Option(help="The images, where boxes are fractions of their size.")] = None,
    image_labels: Annotated[str | None, typer.Option(help="Open Images' image-level labels.")] = None,
    hierarchy: Annotated[str | None, typer.Option(help="A class hierarchy in Open Images' format.")] = None,
    names: Annotated[
        list[str] | None, typer.Option("--name", help="Each class of YOLO or VOC truth, in order.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score any detector's results by a benchmark's official rules."""
    from unidist.pipeline.score import score_file
    from unidist.report.terminal import print_scores

    given = {"images": images, "image_labels": image_labels, "hierarchy": hierarchy}
    others = {name: locate(address) if address else None for name, address in given.items()}
    print_scores(
        score_file(locate(truth), locate(results), protocol, masks=masks, names=names, **others), as_json=as_json
    )


@app.command(epilog="Example: unidist evaluate farm.yaml")
def evaluate(config: ConfigFile, overrides: Overrides = None) -> None:
    """Score the finished models on every validation and test split."""
    from unidist.pipeline.steps import evaluate_step
    from unidist.report.terminal import print_run

    settings = _load(config, overrides)
    evaluate_step(settings)
    print_run(settings.output)


@app.command(epilog="Example: unidist report farm.yaml")
def report(config: ConfigFile, overrides: Overrides = None) -> None:
    """Write report.html, with as much as has been done, and show the classes."""
    from unidist.pipeline.steps import report_step
    from unidist.report.terminal import print_label_space, print_run

    settings = _load(config, overrides)
    space, has_scores = report_step(settings)
    if has_scores:
        print_run(settings.output)
    else:
        print_label_space(space, settings.output, with_report=True)


@app.command(epilog="Example: unidist status s3://bucket/farm")
def status(
    output: Annotated[str, typer.Argument(help="The output of a run or a sweep, finished or not.")],
    as_json: AsJson = False,
) -> None:
    """Show a job's stages, progress, metrics and last error."""
    from unidist.report.status import read_status
    from unidist.report.terminal import print_status

    print_status(read_status(locate(output)), as_json=as_json)


@app.command(epilog="Example: unidist detect runs/farm photos/ --output drawn --format pictures")
def detect(
    source: Annotated[str, typer.Argument(metavar="RUN", help="A run's output, or a model's folder.")],
    images: Annotated[str, typer.Argument(help="An image, a folder or an S3 prefix.")],
    output: Annotated[str | None, typer.Option(help="A file, or for images a folder. Default: detections.*")] = None,
    form: Annotated[Literal["coco", "openimages", "pictures"], typer.Option("--format")] = "coco",
    dataset: Annotated[str | None, typer.Option(help="Answer in this data set's own labels.")] = None,
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="The score to pass: 0.5 for images, else 0.0001.")
    ] = None,
) -> None:
    """Run a finished model on new images."""
    from unidist.pipeline.detect import Detector
    from unidist.pipeline.detect_files import detect_files

    target = locate(
        output or {"coco": "detections.json", "openimages": "detections.csv", "pictures": "detections"}[form]
    )
    count = detect_files(Detector(source, dataset), locate(images), target, form, threshold)
    print(f"The detections on {count} images are in {target}")


@app.command(epilog="Example: unidist explain farm.yaml orchard:pear market:pear")
def explain(
    config: ConfigFile,
    first: Annotated[str, typer.Argument(help="A label, as dataset:name.")],
    second: Annotated[str, typer.Argument(help="Another label.")],
    overrides: Overrides = None,
) -> None:
    """Say why two labels were merged, or were not."""
    from unidist.pipeline.steps import explain_step

    print(printable(explain_step(_load(config, overrides), first, second)))


@app.command(epilog="Example: unidist expand runs/farm kitchen.yaml")
def expand(
    base: Annotated[str, typer.Argument(metavar="RUN", help="The output of a finished run. It is only read.")],
    config: ConfigFile,
    overrides: Overrides = None,
    limit: Annotated[float, typer.Option("--max-cost", min=0, max=1, help="A label joins a class below this.")] = 0.05,
) -> None:
    """Add the config's new data set to a finished run."""
    from unidist.pipeline.expand import expand
    from unidist.report.terminal import print_label_space

    settings = _load(config, overrides)
    print_label_space(expand(locate(base), settings, limit), settings.output, with_report=True)


@app.command(epilog="Example: unidist compare runs/farm expert.csv")
def compare(first: SpaceFile, second: SpaceFile, as_json: AsJson = False) -> None:
    """Show how two label spaces differ."""
    from unidist.labelspace.compare import compare
    from unidist.labelspace.formats.foreign import read_any_label_space
    from unidist.report.terminal import print_comparison

    spaces = (read_any_label_space(locate(file)) for file in (first, second))
    print_comparison(compare(*spaces), (first, second), as_json=as_json)


@app.command(epilog="Example: unidist convert runs/farm farm.csv --format unidet-csv")
def convert(
    source: SpaceFile,
    target: Annotated[str, typer.Argument(help="The file to write.")],
    form: Annotated[Literal["unidist", "unidet-csv", "unidet-json", "rvc"], typer.Option("--format")] = "unidist",
    config: Annotated[str | None, typer.Option(help="Take the labels' ids from this config's data sets.")] = None,
) -> None:
    """Write a label space in another format."""
    from unidist.pipeline.export import convert_label_space

    convert_label_space(locate(source), locate(target), form, _load(config, None) if config else None)
    print(f"The label space is in {locate(target)}")


@app.command(epilog="Example: unidist export farm.yaml --output relabelled --format yolo")
def export(
    config: ConfigFile,
    output: Annotated[str, typer.Option(help="A new folder for the data sets.")],
    overrides: Overrides = None,
    form: Annotated[Literal["coco", "yolo"], typer.Option("--format")] = "coco",
) -> None:
    """Write the data sets with the unified labels, for other trainers."""
    from unidist.pipeline.export import export_datasets

    export_datasets(_load(config, overrides), locate(output), form)
    print(f"The data sets are in {locate(output)}. export.json lists the classes that each leaves unlabelled.")


@uml.command(epilog="Example: unidist uml fetch office.yaml web.contact=you@example.org")
def fetch(config: ConfigFile, overrides: Overrides = None) -> None:
    """Search the web for images of each class, to validate on."""
    from unidist.uml.report.terminal import print_harvest
    from unidist.uml.stages.fetch import fetch_web_images

    print_harvest(*fetch_web_images(_load_sweep(config, overrides)))


@uml.command(epilog="Example: unidist uml sweep office.yaml search.method=optuna")
def sweep(config: ConfigFile, overrides: Overrides = None) -> None:
    """Search UML's settings, and keep the metric that validates best, UML's or a baseline's."""
    from unidist.uml.report.terminal import print_findings
    from unidist.uml.stages.sweep import sweep

    settings = _load_sweep(config, overrides)
    print_findings(sweep(settings), settings.output)


@uml.command(epilog="Example: unidist uml classify runs/office photos/ > classes.csv")
def classify(
    source: Annotated[str, typer.Argument(metavar="SWEEP", help="The output of a finished sweep.")],
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Images, .npz or .mat files, or folders.")],
) -> None:
    """Classify new images or features, and print CSV."""
    from unidist.uml.report.terminal import print_classes
    from unidist.uml.stages.classify import classify

    print_classes(classify(locate(source), [locate(given) for given in inputs]))


@uml.command(epilog="Example: unidist uml experiments office.yaml experiments.sizes=[10,20]")
def experiments(config: ConfigFile, overrides: Overrides = None) -> None:
    """Repeat the paper's experiments on the config's examples, with plots."""
    from unidist.uml.report.terminal import print_experiments
    from unidist.uml.stages.experiments import run_experiments

    settings = _load_sweep(config, overrides)
    print_experiments(run_experiments(settings), settings.output)
