"""What the commands of the metric-learning job share: their workspace."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from unidist.pipeline.workspace import Workspace, working_on
from unidist.uml.config import SweepConfig


@contextmanager
def sweeping(config: SweepConfig, command: str, results: Collection[str], *, overwrite: bool) -> Iterator[Workspace]:
    """Yield the workspace, once it is clear that the cluster can run the job and that `results` can be published."""
    with working_on(config, command, results, seeds={"sweep": config.seed}, overwrite=overwrite) as workspace:
        cluster = workspace.cluster
        cluster.require("workers", cluster.workers(config.workers, gpu=False))
        cluster.share(config.read_by_workers, config.output)
        yield replace(workspace, gpu=config.features.gpu, workers=config.workers)
