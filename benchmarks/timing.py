"""Timing whole commands.

On Linux, a child's peak memory starts from its parent's, so large inputs are generated in processes of their own.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass

import psutil

REPEATS = 3
_SECONDS_BETWEEN_SAMPLES = 5


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} CPU s), {self.gigabytes:.2f} GB"


def measure(*command: object, **environment: str) -> Usage:
    """Run a command, and return what it used. If it fails, exit with its output."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=os.environ | environment)
        _, status, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        if status:
            sys.exit(output.read())
    return Usage(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e9)


def measure_with_ray(*command: object) -> str:
    """Run a command that starts other processes, and return its time and the most memory that they held together."""
    most = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(measure, *command)
        while not wait([running], _SECONDS_BETWEEN_SAMPLES).done:
            with suppress(psutil.NoSuchProcess):
                processes = psutil.Process().children(recursive=True)
                most = max(most, sum(process.memory_full_info().pss for process in processes))
    return f"{running.result().seconds / 60:.1f} min, {most / 1e9:.1f} GB"


def median(usages: list[Usage]) -> Usage:
    return Usage(
        statistics.median(usage.seconds for usage in usages),
        statistics.median(usage.cpu_seconds for usage in usages),
        statistics.median(usage.gigabytes for usage in usages),
    )
