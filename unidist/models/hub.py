"""Pretrained models: by name from the Hugging Face hub, or from a folder."""

from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

from unidist.errors import ModelUnavailableError, SourceError

_FILES = ["*.json", "*.safetensors", "*.txt", "*.model"]  # Nothing that is loaded can run code.


def model_folder(model: str) -> Path:
    """Return the folder of a model's files, downloading them if they are not in the hub's cache."""
    if Path(model).is_dir():
        return Path(model)
    try:
        folder = Path(snapshot_download(model, allow_patterns=_FILES))
    except Exception as error:  # The hub's client raises many unrelated types.
        raise ModelUnavailableError(f"{model} cannot be had from huggingface.co ({type(error).__name__}).") from error
    if not any(folder.glob("*.safetensors")):
        raise ModelUnavailableError(f"{model} has no weights in the safetensors format.")
    return folder


def load_pretrained(kind: Any, model: str) -> Any:
    """Load a part of a model with one of transformers' `Auto` classes, quietly."""
    folder = model_folder(model)
    options = {"use_kernels": False, "dtype": torch.float32} if kind.__name__.startswith("AutoModel") else {}
    had_bars, verbosity = transformers.logging.is_progress_bar_enabled(), transformers.logging.get_verbosity()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        with torch.random.fork_rng(devices=[]):
            return kind.from_pretrained(folder, **options)
    except (OSError, ValueError) as error:
        raise SourceError(folder, f"transformers cannot load this model: {error}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()
