from typing import Annotated

import typer

from unidist.commands import ModelFolder, Overwrite, command
from unidist.storage import locate


@command("unidist deploy runs/farm --output farm.onnx")
def deploy(
    source: ModelFolder,
    output: Annotated[str, typer.Option(help="The file to write.")] = "model.onnx",
    images: Annotated[
        str | None, typer.Option(help="A folder of images to check the file on. Default: the run's validation images.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a finished model as one ONNX file, which needs only onnxruntime."""
    from unidist.pipeline.tools.deploy import deploy_model

    agreement = deploy_model(locate(source), locate(output), locate(images) if images else None, overwrite=overwrite)
    print(f"{agreement} The model is in {locate(output)}")
