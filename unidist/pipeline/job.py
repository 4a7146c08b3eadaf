"""What surrounds every command that writes results: the lease on its output, its record, and its machines."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from unidist.config import Config
from unidist.console import log, without_secrets
from unidist.distributed.cluster import Cluster
from unidist.errors import InputError, UnidistError
from unidist.parsing.json_files import json_bytes
from unidist.state import record as record_file
from unidist.state.access import Access
from unidist.state.lease import Lease
from unidist.state.record import Record, installed_versions, read_record
from unidist.state.stage import publish
from unidist.uml.config import SweepConfig

_RAYS_UPLOADS = "/runtime_resources/working_dir_files/"


@contextmanager
def working_on(config: Config | SweepConfig, command: str) -> Iterator[Cluster]:
    if _RAYS_UPLOADS in config.output.path:
        raise InputError(
            f"output: {config.output} is in the job's temporary folder, which Ray deletes. Add output=s3://bucket/prefix."
        )
    with (
        Lease(config.output, f"unidist {command}") as lease,
        _recorded(config, command, lease),
        Cluster(config.cluster) as cluster,
    ):
        Access((), config.output).prove()
        yield cluster


@contextmanager
def sweeping(config: SweepConfig, command: str) -> Iterator[Cluster]:
    with working_on(config, command) as cluster:
        cluster.require("workers", cluster.workers(config.workers, gpu=False))
        cluster.share(config.read_by_workers, config.output)
        yield cluster


@contextmanager
def _recorded(config: Config | SweepConfig, command: str, lease: Lease) -> Iterator[None]:
    """A command that repeats the last one leaves the file as it is."""
    file, earlier = config.output / record_file.FILE, read_record(config.output)
    seeds = {"train": config.train.seed} if isinstance(config, Config) else {"sweep": config.seed}
    settings = config.model_dump(mode="json", by_alias=True, exclude_none=True)
    record = Record(record_file.FORMAT, command, "finished", installed_versions(), seeds, settings)
    if record != earlier:
        file.write(json_bytes(replace(record, state="started", error=earlier.error if earlier else None)))
    try:
        yield
    except KeyboardInterrupt:
        record = replace(record, state="interrupted", error=earlier.error if earlier else None)
        raise
    except BaseException as error:
        cause = str(error) if isinstance(error, UnidistError) else f"{type(error).__name__}: {error}"
        record = replace(record, state="failed", error=without_secrets(cause))
        raise
    finally:
        if not lease.is_lost:
            if record.state == "interrupted":
                log.warning("Stopped. Run the same command again to resume.")
            with suppress(UnidistError):  # It must not hide the fault that it would record.
                publish(file, json_bytes(record))
