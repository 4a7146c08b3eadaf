from typing import Annotated, Literal

import typer

from unidist.commands import Overwrite, command
from unidist.storage import locate


@command("unidist detect runs/farm photos/ --output drawn --format pictures")
def detect(
    source: Annotated[str, typer.Argument(metavar="RUN", help="A run's output, or a model's folder.")],
    images: Annotated[str, typer.Argument(help="An image, a folder or an S3 prefix.")],
    output: Annotated[str | None, typer.Option(help="A file, or for images a folder. Default: detections.*")] = None,
    form: Annotated[Literal["coco", "openimages", "pictures"], typer.Option("--format")] = "coco",
    dataset: Annotated[str | None, typer.Option(help="Answer in this data set's own labels.")] = None,
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="The score to pass: 0.5 for images, else 0.0001.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a finished model on new images."""
    from unidist.pipeline.detect import Detector
    from unidist.pipeline.tools.detect_files import write_drawings, write_results

    default = {"coco": "detections.json", "openimages": "detections.csv", "pictures": "detections"}[form]
    target = locate(output or default)
    detector = Detector(source, dataset)
    if form == "pictures":
        count = write_drawings(detector, locate(images), target, threshold, overwrite=overwrite)
    else:
        count = write_results(detector, locate(images), target, form, threshold, overwrite=overwrite)
    print(f"The detections on {count} images are in {target}")
