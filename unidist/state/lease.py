"""One job at a time on an output: a file that its holder keeps rewriting, and that says what the holder is doing.

A holder on this machine is dead when its process is. One elsewhere is dead when the file has stood still for a
while by the watcher's own clock, so no two clocks need agree.
"""

import _thread
import os
import socket
import threading
import time
import uuid
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from unidist.console import Activity, current_activity, log
from unidist.errors import InputError, UnidistError
from unidist.parsing.json_files import decode_json, json_bytes
from unidist.state.ownership import read_if_whole
from unidist.storage.location import Location

FORMAT = 1
FILE = "lock.json"
SECONDS_BETWEEN_BEATS = 3.0
SECONDS_UNTIL_DEAD = 30.0
_SECONDS_TO_LET_GO = 2  # `ray job stop` kills after three


@dataclass(frozen=True)
class Holder:
    format: int
    id: str
    command: str
    host: str
    processes: str  # names the table in which `process` can be looked up
    process: int
    started: float
    beat: float  # seconds since 1970
    activity: Activity | None = None

    def __str__(self) -> str:
        return f"`{self.command}`, process {self.process} on {self.host}"

    @property
    def is_alive(self) -> bool | None:
        """Whether the holder's process runs, or None if that cannot be told from this machine."""
        if not self.processes or self.processes != _process_table():
            return None
        try:
            process = psutil.Process(self.process)
            return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= self.started + 5
        except psutil.NoSuchProcess:
            return False
        except psutil.Error:
            return None


def read_holder(output: Location) -> Holder | None:
    """Return None if the lease is free, or its file is damaged."""
    return read_if_whole(output / FILE, Holder, FORMAT)


class Lease(AbstractContextManager["Lease"]):
    def __init__(self, output: Location, command: str) -> None:
        self._output = output
        self._file = output / FILE
        now = time.time()
        self._holder = Holder(
            FORMAT, uuid.uuid4().hex, command, socket.gethostname(), _process_table(), os.getpid(), now, now
        )
        self._written = json_bytes(self._holder)
        self._leaving = threading.Event()
        self.is_lost = False
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> "Lease":
        present = None
        while not self._file.swap(present, self._written):
            present = self._once_dead()
        if present is not None:
            self._output.remove_drafts()
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._heart.join(_SECONDS_TO_LET_GO)  # If the store is away, the lease runs out by itself.
        if self.is_lost:
            raise UnidistError(f"{self._output}: another job has taken this output over, so this one stops.")

    def _once_dead(self) -> bytes | None:
        """Return the file's content if its holder is dead, and None if it has let go."""
        if (seen := self._file.read_if_present()) is None:
            return None
        holder = decode_json(seen, Holder, self._file, "a job's lock; delete it if no job is running")
        still = 0.0  # seconds for which the file has not changed
        if holder.is_alive is None:
            log.info("%s is held by %s. Watching whether that lives.", self._output, holder)
        while holder.is_alive is None and still < SECONDS_UNTIL_DEAD:
            asked = time.monotonic()
            time.sleep(SECONDS_BETWEEN_BEATS / 3)
            if (now := self._file.read_if_present()) is None:
                return None
            if now != seen:
                break
            took = time.monotonic() - asked
            still = still + took if took < 2 * SECONDS_BETWEEN_BEATS else 0  # In an outage, the holder is mute too.
        if holder.is_alive is not False and still < SECONDS_UNTIL_DEAD:
            raise InputError(f"{self._output} is in use by {holder}. Wait for it, stop it, or name another output.")
        log.info("Taking over from %s, which has died.", holder)
        return seen

    def _beat(self) -> None:
        unsure: list[bytes] = []  # writes that may have landed, although they failed
        last_beat = time.monotonic()
        while not self._leaving.wait(SECONDS_BETWEEN_BEATS):
            data = json_bytes(replace(self._holder, beat=time.time(), activity=current_activity()))
            # After a long silence, no file may mean that another job has come and gone.
            absent = [None] if time.monotonic() - last_beat < SECONDS_UNTIL_DEAD else []
            try:
                self.is_lost = not any(self._file.swap(old, data) for old in (self._written, *unsure, *absent))
            except Exception:  # The job's own next write will meet the same fault, and report it.
                unsure.append(data)
                continue
            if self.is_lost:
                if not self._leaving.is_set():
                    _thread.interrupt_main()
                return
            self._written = data
            unsure.clear()
            last_beat = time.monotonic()
        with suppress(UnidistError):
            if self._file.read_if_present() in (self._written, *unsure):
                self._file.delete()


def _process_table() -> str:
    """Return a name that two processes share only if they can look each other up by process id."""
    with suppress(OSError):
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {Path('/proc/self/ns/pid').readlink()}"
    return ""
