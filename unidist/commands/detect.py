from typing import Annotated, Literal

import typer

from unidist.commands import ModelFolder, Overwrite, command
from unidist.storage import locate


@command("unidist detect runs/farm photos/ --output drawn --format pictures")
def detect(
    source: ModelFolder,
    images: Annotated[str, typer.Argument(help="An image, a video, a folder or an S3 prefix.")],
    output: Annotated[str | None, typer.Option(help="A file, or for drawings a folder. Default: detections.*")] = None,
    form: Annotated[Literal["coco", "openimages", "pictures"], typer.Option("--format")] = "coco",
    dataset: Annotated[str | None, typer.Option(help="Answer in this data set's own labels.")] = None,
    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="The score to pass. Default: each class's own; in a file for scoring, 0.0001."),
    ] = None,
    confident: Annotated[
        bool, typer.Option("--confident", help="Take each class's own threshold, also with --dataset or openimages.")
    ] = False,
    every: Annotated[int, typer.Option(min=1, help="Look at every so many frames of a video.")] = 1,
    workers: Annotated[
        int | None, typer.Option(min=0, help="Ray actors; 0 for none. Default: all cores or GPUs, from 500 files.")
    ] = None,
    overwrite: Overwrite = False,
    gpu: Annotated[bool, typer.Option("--gpu", help="Insist on GPUs, and wait for an autoscaler's.")] = False,
) -> None:
    """Run a finished model on new images and videos."""
    from unidist.pipeline.tools.detect_files import detect_files
    from unidist.pipeline.tools.detect_shards import is_video

    default = {"coco": "detections.json", "openimages": "detections.csv", "pictures": "detections"}[form]
    target = locate(output or default)
    names = detect_files(
        locate(source),
        locate(images),
        target,
        form,
        dataset=dataset,
        threshold=threshold,
        confident=confident,
        every=every,
        workers=workers,
        gpu=gpu,
        overwrite=overwrite,
    )
    videos = sum(map(is_video, names))
    counts = [f"{count} {kind}" for count, kind in ((len(names) - videos, "images"), (videos, "videos")) if count]
    print(f"The detections on {' and '.join(counts)} are in {target}")
