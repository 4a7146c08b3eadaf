import json
import re
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import replace
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from tests.support import wait_for
from unidist.storage import locate
from unidist.training.curves import write_events
from unidist.training.loop import train
from unidist.training.settings import TrainConfig


@contextmanager
def tensorboard(folder, log_file):
    """Run TensorBoard itself, whose reader for disks keeps files open. Yield a function that asks it for the steps."""
    command = ["tensorboard", "--logdir", str(folder), "--host", "127.0.0.1", "--port", "0", "--reload_interval", "1"]
    with log_file.open("w") as log:
        process = subprocess.Popen(command, stderr=log)
    try:
        found = wait_for(lambda: re.search(r"http://127\.0\.0\.1:\d+", log_file.read_text()) or process.poll())
        assert process.poll() is None, log_file.read_text()

        def shown_steps():
            with suppress(HTTPError), urlopen(f"{found[0]}/data/plugin/scalars/scalars?run=.&tag=loss/box") as answer:
                return [step for _, step, _ in json.load(answer)]
            return []

        yield shown_steps
    finally:
        process.terminate()
        process.wait()


@pytest.mark.slow
@pytest.mark.parametrize("store", ["disk", "s3"])
def test_tensorboard_follows_a_live_run_across_a_resume(make_job, store, request, tmp_path):
    job = make_job(steps=6, batch=1)
    if store == "s3":
        job = replace(job, folder=request.getfixturevalue("bucket") / "model")

    def train_up_to(last):
        def report(step, _):
            if step == last:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            train(job, "cpu", report)

    train_up_to(1)
    with tensorboard(job.folder, tmp_path / "log") as shown_steps:
        wait_for(lambda: shown_steps() == [1])
        train_up_to(3)
        wait_for(lambda: shown_steps() == [1, 2, 3])
        (job.checkpoints.folder / "step-0000003.safetensors").write(b"")  # so step 3 is trained twice
        train_up_to(None)
        wait_for(lambda: shown_steps() == [1, 2, 3, 4, 5, 6])


def test_each_step_of_a_long_run_is_written_once(tmp_path):
    recipe = TrainConfig(preset="tiny", steps=6000).recipe(images=1)  # a point for every three steps
    curve, validation = np.ones((6000, 8)), np.array([[7, 0.5], [12, 0.25]])
    for done in (2, 7, 8, 4, 13, 13):
        write_events(locate(tmp_path), curve[:done], validation[validation[:, 0] <= done], ["set"], recipe)

    files = sorted(tmp_path.iterdir())
    steps = [[event.step for event in LegacyEventFileLoader(str(file)).Load()] for file in files]
    assert steps == [[3, 6, 7], [9, 12]]
    aps = EventAccumulator(str(tmp_path)).Reload().Scalars("AP/set")
    assert [(point.step, point.value) for point in aps] == [(7, 0.5), (12, 0.25)]
