"""Detectors, their files, and running them. `architecture` and `tasks` need no torch."""

MODEL = "model"  # the folder in a run's output
WEIGHTS = "weights.safetensors"
CONFIG = "config.json"
MODEL_FILES = (WEIGHTS, CONFIG)
