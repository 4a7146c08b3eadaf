"""UML against scikit-learn's NCA at the paper's size, and a fit with 15,000 examples:

python -m benchmarks.uml_speed FOLDER

FOLDER holds Office-Caltech10's SURF features: amazon.mat, caltech10.mat, dslr.mat and webcam.mat.
Each fit runs in a process of its own, so that the peak memory is its own.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

DOMAINS = ("amazon", "caltech10", "dslr", "webcam")
SETTINGS = {"c1": 1e5, "c2": 1e4, "eta": 0.3, "k": 50, "k_diverse": 50}
METHODS = ("uml", "nca", "nca-all-steps")
REPEATS = 3
TARGET = 0.74  # of F/C1


def paper_problem(folder):
    """1,500 distinct rows, as square roots of shares, on their 800 principal axes, with a mean squared length of 1."""
    from scipy.io import loadmat

    files = [loadmat(folder / f"{domain}.mat") for domain in DOMAINS]
    counts = np.vstack([file["fts"] for file in files]).astype(float)
    classes = np.concatenate([file["labels"].ravel() for file in files])
    domains = np.repeat(np.arange(len(files)), [len(file["fts"]) for file in files])
    distinct = np.sort(np.unique(counts, axis=0, return_index=True)[1])
    rows = distinct[np.random.default_rng(0).permutation(len(distinct))[:1500]]
    examples = np.sqrt(counts[rows] / counts[rows].sum(axis=1, keepdims=True))
    examples -= examples.mean(axis=0)
    examples = examples @ np.linalg.svd(examples, full_matrices=False)[2].T
    return examples / np.sqrt(np.square(examples).sum(axis=1).mean()), classes[rows], domains[rows]


def large_problem(folder):
    """Ten noisy copies of each of those rows, on the first 100 axes. It collapses unless the trace is fixed."""
    examples, classes, domains = (np.repeat(column, 10, axis=0) for column in paper_problem(folder))
    examples = examples[:, :100] + np.random.default_rng(0).normal(0, 0.03, (len(examples), 100))
    return examples / np.sqrt(np.square(examples).sum(axis=1).mean()), classes, domains


def fit(method, folder):
    examples, classes, domains = (large_problem if method == "large" else paper_problem)(folder)
    if method.startswith("nca"):
        from sklearn.neighbors import NeighborhoodComponentsAnalysis

        options = (
            {"tol": 0, "random_state": 0} if method == "nca-all-steps" else {"init": 3 * np.eye(examples.shape[1])}
        )
        start = time.perf_counter()
        model = NeighborhoodComponentsAnalysis(max_iter=50, **options).fit(examples, classes)
    else:
        from unidist.uml import UML

        UML(trace=1, tol=1).fit(examples[::5][:300, :5], classes[::5][:300], domains[::5][:300])  # loads the kernels
        settings = SETTINGS | ({"k": None, "k_diverse": None, "trace": 100} if method == "large" else {})
        start = time.perf_counter()
        model = UML(**settings).fit(examples, classes, domains)
    return {
        "seconds": time.perf_counter() - start,
        "steps": model.n_iter_,
        "F/C1": getattr(model, "objective_", np.nan) / SETTINGS["c1"],
        "GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }


def measure(method, folder, threads):
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    command = [sys.executable, "-m", "benchmarks.uml_speed", folder, method]
    return json.loads(subprocess.run(command, env=os.environ | limits, stdout=subprocess.PIPE, check=True).stdout)


def show(title, runs):
    medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    print(f"{title}: {', '.join(f'{value:.4g} {key}' for key, value in medians.items() if not np.isnan(value))}")
    return medians["seconds"]


if __name__ == "__main__":
    where, *chosen = sys.argv[1:]
    if chosen:
        print(json.dumps(fit(chosen[0], Path(where))))
    else:
        for count in (1, 2):
            turns = [{method: measure(method, where, count) for method in METHODS} for _ in range(REPEATS)]
            ours, at_tolerance, all_steps = (show(method, [turn[method] for turn in turns]) for method in METHODS)
            reached = "reaches" if max(turn["uml"]["F/C1"] for turn in turns) <= TARGET else "MISSES"
            print(f"On {count} threads, UML {reached} {TARGET}, in {ours / at_tolerance:.2f} of NCA's time at its own")
            print(f"tolerance, and in {ours / all_steps:.2f} of its time for 50 steps.")
        show("15,000 examples", [measure("large", where, 2)])
