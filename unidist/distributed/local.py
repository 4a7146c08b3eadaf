"""Starting a Ray on this machine that contacts nothing but loopback."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from unidist.distributed.host import restoring_environment

_DEFAULTS = {
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps the node's address on loopback
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one process fewer to start
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
# Ray Train would spend 12 s after each training on looking for a dashboard. This address refuses at once.
_NO_DASHBOARD = {"RAY_API_SERVER_ADDRESS": "http://127.0.0.1:9"}


@contextmanager
def running_ray(cpus: int, gpus: int) -> Iterator[None]:
    """Run a local Ray for the length of the block."""
    with ExitStack() as to_undo:
        to_undo.callback(_reread_environment)
        to_undo.enter_context(restoring_environment())
        set_defaults()
        import ray

        _reread_environment()
        folder = to_undo.enter_context(tempfile.TemporaryDirectory())
        to_undo.callback(ray.shutdown)
        with borrowed_home(Path(folder)) as real_home:
            ray.init(
                "local",
                num_cpus=cpus,
                num_gpus=gpus,  # Ray's own count needs NVML, which containers often lack.
                include_dashboard=False,
                runtime_env={"env_vars": real_home | _NO_DASHBOARD},
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        yield


def _reread_environment() -> None:
    """Make Ray forget two variables that it reads only once, and would carry from one cluster to the next.

    Ray has no public way to do so. If a later version drops these names, our own clusters still work, since they all
    have the same settings.
    """
    with suppress(ImportError, AttributeError):
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        AuthenticationTokenLoader.instance().reset_cache()
        ray_constants.ENABLE_RAY_CLUSTER = ray_constants.env_bool(
            ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, not ray_constants.IS_WINDOWS_OR_OSX
        )


def set_defaults() -> None:
    """Set the variables of a local Ray, with a random token, unless the user has. Call it before importing Ray."""
    os.environ.update(_DEFAULTS | dict(os.environ))


@contextmanager
def borrowed_home(folder: Path) -> Iterator[dict[str, str]]:
    """Make `folder` the home while a head starts in the block. Yield the real HOME, for the workers.

    A head asks the clouds' metadata addresses where it runs, unless its home has a cluster launcher's file.
    No setting turns that off, and the user's home is not ours to write to.
    """
    home = {"HOME": str(Path.home())}
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(folder))
    try:
        yield home
    finally:
        os.environ.update(home)
