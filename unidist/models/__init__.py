"""Detectors, their files, and running them. `architecture`, `config` and `tasks` need no torch."""

MODEL = "model"  # the folder in a run's output
WEIGHTS = "weights.safetensors"
CONFIG = "config.json"
MODEL_FILES = (WEIGHTS, CONFIG)
CASCADE_FORMAT, DETR_FORMAT = 1, 2  # of the config
FEATURES_SUFFIX = ".features"  # of a file that stands in for an image; see `features`
