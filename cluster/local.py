"""Bring up Ray and MinIO on this machine, run a command or a shell against them, and take them down again.

Usage: local.py [COMMAND [ARGUMENT...]]

The bucket `unidist` keeps its content in runs/cluster/. The keys and Ray's token are new each time, and are only
in the command's environment. Ray's own logs are below $RAY_TMPDIR there.
"""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import psutil
from botocore.exceptions import BotoCoreError, ClientError

from unidist.distributed import local

BUCKET = "unidist"
FOLDER = Path(os.environ.get("UNIDIST_CLUSTER", "runs/cluster")).absolute()
SECONDS_TO_START = 120


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def server(command: list[str], variables: Mapping[str, str], is_ready: Callable[[Path], bool]) -> Iterator[None]:
    log = FOLDER / f"{command[0]}.log"
    with log.open("w") as output:
        process = psutil.Popen(command, env={**os.environ, **variables}, stdout=output, stderr=output, process_group=0)
    try:
        deadline = time.monotonic() + SECONDS_TO_START
        while not is_ready(log):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{command[0]} did not start. See {log}")
            time.sleep(0.3)
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            process.terminate()
            for straggler in psutil.wait_procs(family, timeout=10)[1]:
                with suppress(psutil.NoSuchProcess):
                    straggler.kill()


def has_bucket(_: Path) -> bool:
    with suppress(BotoCoreError, ClientError):
        client = boto3.client("s3")
        if all(own["Name"] != BUCKET for own in client.list_buckets()["Buckets"]):
            client.create_bucket(Bucket=BUCKET)
        return True
    return False


def main(command: list[str]) -> int:
    FOLDER.mkdir(parents=True, exist_ok=True)
    store, dashboard, password = f"127.0.0.1:{free_port()}", free_port(), secrets.token_hex(16)
    for name in ("RAY_ADDRESS", "RAY_AUTH_TOKEN", "AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
        os.environ.pop(name, None)
    local.set_defaults()
    os.environ.update(
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        RAY_AUTH_MODE="token",
        # `ray start` leaves its address in Ray's folder, and in the usual one every later `ray.init()` would try it.
        RAY_TMPDIR=tempfile.mkdtemp(prefix="ray-", dir=os.environ.get("RAY_TMPDIR", "/tmp")),
        RAY_API_SERVER_ADDRESS=f"http://127.0.0.1:{dashboard}",
        AWS_ENDPOINT_URL=f"http://{store}",
        AWS_ACCESS_KEY_ID=BUCKET,
        AWS_SECRET_ACCESS_KEY=password,
        AWS_DEFAULT_REGION="us-east-1",
        HF_HOME=os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
    )
    minio = ["minio", "server", "--address", store, str(FOLDER / "minio")]
    keys = {"MINIO_ROOT_USER": BUCKET, "MINIO_ROOT_PASSWORD": password, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    head = ["ray", "start", "--head", "--block", f"--port={free_port()}", f"--dashboard-port={dashboard}"]
    with local.borrowed_home(FOLDER):
        home = {"HOME": os.environ["HOME"], "PYTHONUNBUFFERED": "1"}
    with server(minio, keys, has_bucket), server(head, home, lambda log: "Ray runtime started" in log.read_text()):
        print(f"Ray and s3://{BUCKET} are up.{'' if command else ' Leave this shell to end them.'}", file=sys.stderr)
        return subprocess.call(command or [os.environ.get("SHELL", "sh")])


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
