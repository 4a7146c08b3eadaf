import json
import signal
import subprocess
import sys
import time

import pytest

from tests.support import wait_for
from unidist.console import track
from unidist.errors import InputError, UnidistError
from unidist.state import lease
from unidist.state.lease import Lease, read_holder
from unidist.storage import locate


@pytest.fixture(params=["folder", "s3"])
def output(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS_BETWEEN_BEATS", 0.1)
    monkeypatch.setattr(lease, "SECONDS_UNTIL_DEAD", 0.6)
    return locate(tmp_path) if request.param == "folder" else request.getfixturevalue("bucket") / "run"


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_living_holder_is_not_displaced_and_shows_its_progress(output, monkeypatch, is_elsewhere):
    if is_elsewhere:
        monkeypatch.setattr(lease, "_process_table", str)
        monkeypatch.setattr(lease, "SECONDS_UNTIL_DEAD", 30)
    with Lease(output, "first"), track("Working", 10) as tracker:
        tracker.update(4)
        with pytest.raises(InputError, match="is in use by `first`"), Lease(output, "second"):
            pass
        wait_for(lambda: str(read_holder(output).activity) == "Working: 4/10")
    assert not output.files()


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_dead_holder_is_taken_over_whatever_its_clock_said(output, is_elsewhere):
    with Lease(output, "first"):
        left = json.loads((output / lease.FILE).read())
    (ended := subprocess.Popen([sys.executable, "-c", ""])).wait()
    left |= {"process": ended.pid, "beat": time.time() + 1e6} | ({"processes": "elsewhere"} if is_elsewhere else {})
    (output / lease.FILE).write(json.dumps(left).encode())
    with Lease(output, "second"):
        assert read_holder(output).command == "second"


def test_a_holder_that_was_displaced_stops_and_leaves_the_lock_alone(output):
    def work():
        with Lease(output, "first"):
            while True:
                (output / lease.FILE).write(b"another's")
                time.sleep(1)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(UnidistError, match="another job has taken this output over"):
        work()
    assert (output / lease.FILE).read() == b"another's"
