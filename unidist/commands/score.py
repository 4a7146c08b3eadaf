import json
from typing import Annotated, Literal

import typer

from unidist.commands import AsJson, command
from unidist.storage import locate


@command("unidist score instances_val2017.json results.json --masks")
def score(
    truth: Annotated[str, typer.Argument(help="Annotations, in any format that a config takes.")],
    results: Annotated[str, typer.Argument(help="A COCO result file, Open Images' CSV, or a folder of YOLO files.")],
    protocol: Annotated[
        Literal["coco", "openimages", "lvis"] | None,
        typer.Option(help="Whose rules. The default follows the format, and raises COCO's cap in crowded images."),
    ] = None,
    masks: Annotated[bool, typer.Option("--masks", help="Compare masks, not boxes.")] = False,
    images: Annotated[str | None, typer.Option(help="The images, where boxes are fractions of their size.")] = None,
    image_labels: Annotated[str | None, typer.Option(help="Open Images' image-level labels.")] = None,
    hierarchy: Annotated[str | None, typer.Option(help="A class hierarchy in Open Images' format.")] = None,
    names: Annotated[
        list[str] | None, typer.Option("--name", help="Each class of YOLO or VOC truth, in order.")
    ] = None,
    partial: Annotated[
        list[str] | None, typer.Option(help="Each class that the truth labels in only some images.")
    ] = None,
    ids: Annotated[
        Literal["own", "from-0", "from-1"] | None,
        typer.Option(help="Whether category ids are the truth's own, or positions. The default is what fits."),
    ] = None,
    boxes: Annotated[
        Literal["xywh", "xyxy", "yxyx", "cxcywh"] | None,
        typer.Option(help="The form of the results' boxes. The default is what fits."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score any detector's results by a benchmark's official rules."""
    from unidist.data.settings import ResultConvention
    from unidist.pipeline.tools.score import score_file
    from unidist.report.terminal import print_table
    from unidist.report.words import figure

    given = {"images": images, "image_labels": image_labels, "hierarchy": hierarchy}
    other_files = {name: locate(address) if address else None for name, address in given.items()}
    convention = ResultConvention(ids=ids, boxes=boxes)
    scores = score_file(
        locate(truth),
        locate(results),
        protocol,
        masks=masks,
        names=names,
        partial=partial or (),
        convention=convention,
        **other_files,
    )
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    rows = (
        [name, str(of_class["boxes"]), figure(of_class["AP"]), figure(of_class["AP50"])]
        for name, of_class in scores["classes"].items()
        if of_class["boxes"]
    )
    print_table(["class", "boxes", "AP", "AP50"], rows, text_columns=1)
    means = {name: figure(value) for name, value in scores.items() if name != "classes"}
    print_table(list(means), [list(means.values())], text_columns=0)
