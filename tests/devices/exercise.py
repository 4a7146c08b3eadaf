"""Train and predict on the stand-in device and on the CPU, and print what happened as JSON:

python -m tests.devices.exercise DEMO_CONFIG FOLDER
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from tests.devices.jobs import best_scores, jobs
from tests.devices.stand_in import DEVICE, WAITS
from unidist.storage import locate
from unidist.training.loop import train


def exercise(job, device):
    """Return the waits of the second step and of a prediction, the first step's losses, and the scores."""
    after_steps = []
    model = train(job, device, lambda *_: after_steps.append(WAITS.copy())).eval()
    before = WAITS.copy()
    scores = best_scores(model, job)
    return {
        "step": after_steps[1] - after_steps[0],
        "prediction": WAITS - before,
        "losses": np.genfromtxt((job.folder / "losses.csv").path, delimiter=",")[1, :6].tolist(),
        "scores": scores,
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.autograd.set_multithreading_enabled(False)
    found = {
        name: {
            side: exercise(replace(job, folder=job.folder / f"{name}-{side}"), device)
            for side, device in (("cpu", "cpu"), ("device", str(DEVICE)))
        }
        for name, job in jobs(locate(sys.argv[1]), Path(sys.argv[2]))
    }
    print(json.dumps(found))
