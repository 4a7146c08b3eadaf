"""What a machine has installed, and whether its torch can use its GPUs."""

import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata

from unidist.errors import InputError
from unidist.parallel import local_cpus
from unidist.version import __version__

_PACKAGES = ("ray", "torch", "torchvision", "detectron2", "transformers", "timm", "numpy")


@dataclass(frozen=True)
class Health:
    versions: dict[str, str]  # of what is installed
    cpus: int
    gpus: list[str]  # the names of those that torch can use
    cuda: str | None  # the versions that torch was built with
    nccl: str | None


def own_health() -> Health:
    versions = {"unidist": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    if "torch" not in versions:
        return Health(versions, local_cpus(), [], None, None)
    import torch

    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    nccl = ".".join(map(str, torch.cuda.nccl.version())) if torch.distributed.is_nccl_available() else None
    return Health(versions, local_cpus(), gpus, torch.version.cuda, nccl)


def node_health() -> Health:
    """Like `own_health`, in a Ray task that reserves no GPU, and from which Ray may have hidden them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        del os.environ["CUDA_VISIBLE_DEVICES"]
    return own_health()


def gpu_fault(health: Health) -> str | None:
    """Say why a machine that has GPUs cannot train on them, if it cannot."""
    if health.cuda is None:
        return "its torch is not built for CUDA. Install cluster/environment-cuda.yml there."
    if not health.gpus:
        return f"its torch sees no GPU. Check that the driver supports CUDA {health.cuda}, with nvidia-smi."
    return None if health.nccl else "its torch has no NCCL. Install cluster/environment-cuda.yml there."


def require_gpus() -> None:
    if fault := gpu_fault(node_health()):
        raise InputError(f"Ray counts GPUs, but {fault}")
