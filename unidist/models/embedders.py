"""Frozen pretrained models that turn crops and names into vectors."""

import inspect
import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from unidist.data.images.crops import BoxCrop, cut_out
from unidist.data.table import Arrays
from unidist.errors import SourceError
from unidist.models.hub import load_pretrained, model_folder
from unidist.parallel import in_batches

_PATCHES = 8  # along each side of a crop
_BATCH = 32
# An English model has up to 500 tokens of another script, with which it spells out what it has not learnt.
_TOKENS_OF_A_KNOWN_SCRIPT = 1000


@dataclass(frozen=True)
class ImageEmbedder:
    model: str
    device: str = "cpu"


@torch.inference_mode()
def embed_crops(embedder: ImageEmbedder, crops: Sequence[BoxCrop]) -> Arrays:
    """Return each crop's unit `vector`, or zeros if it cannot be cut out.

    It is the mean of a vision transformer's central patches. The class token and the outer patches mostly show
    what is around the object, which differs between data sets.
    """
    network, mean, deviation = _vision_model(embedder)
    images = list(cut_out(crops, _PATCHES * network.config.patch_size))
    decoded = [row for row, image in enumerate(images) if image is not None]
    takes_any_size = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
    options = {"interpolate_pos_encoding": True} if takes_any_size else {}
    middle = slice(_PATCHES // 4, -_PATCHES // 4)
    vectors = np.zeros((len(crops), network.config.hidden_size), np.float32)
    for rows in in_batches(decoded, _BATCH):
        pixels = torch.from_numpy(np.stack([np.asarray(images[row]) for row in rows])).to(embedder.device)
        tokens = network(pixel_values=((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2), **options)
        patches = tokens.last_hidden_state[:, -(_PATCHES**2) :].unflatten(1, (_PATCHES, _PATCHES))
        vectors[rows] = _unit(patches[:, middle, middle].mean(dim=(1, 2)))
    return {"vector": vectors}


class SentenceEmbedder:
    def __init__(self, model: str) -> None:
        self._network = load_pretrained(transformers.AutoModel, model).eval()
        self._tokenizer = load_pretrained(transformers.AutoTokenizer, model)

    @property
    def vocabulary(self) -> set[str]:
        """The words that the model knows whole. SentencePiece marks their beginning."""
        return {token.removeprefix("\N{LOWER ONE EIGHTH BLOCK}") for token in self._tokenizer.get_vocab()}

    def can_read(self, text: str) -> bool:
        """Return whether the model has a token for all of a text, and has learnt the scripts of its letters."""
        tokens = self._tokenizer(text, add_special_tokens=False)["input_ids"]
        return bool(tokens) and self._tokenizer.unk_token_id not in tokens and _scripts_of(text) <= self._scripts

    @cached_property
    def _scripts(self) -> set[str]:
        counts = Counter(script for token in self.vocabulary for script in _scripts_of(token))
        return {script for script, count in counts.items() if count >= _TOKENS_OF_A_KNOWN_SCRIPT}

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a unit vector for each text: the mean over its tokens. It is zero if the model cannot read it."""
        vectors = [np.zeros((0, self._network.config.hidden_size), np.float32)]
        for batch in in_batches(texts, _BATCH):
            inputs = self._tokenizer(list(batch), padding=True, truncation=True, return_tensors="pt")
            tokens = self._network(**inputs).last_hidden_state
            vectors.append(_unit((tokens * inputs["attention_mask"][..., None]).sum(dim=1)))
        return np.concatenate(vectors) * np.array(list(map(self.can_read, texts)), np.float32)[:, None]


def _scripts_of(text: str) -> set[str]:
    """Return the scripts of a text's letters, as Unicode's names begin: LATIN, CYRILLIC, CJK and so on."""
    return {unicodedata.name(letter, "").partition(" ")[0] for letter in text if letter.isalpha()}


@lru_cache(maxsize=1)
def _vision_model(embedder: ImageEmbedder) -> tuple[Any, torch.Tensor, torch.Tensor]:
    """Return the network, and the mean and deviation of the pixels that it expects."""
    network = load_pretrained(transformers.AutoModel, embedder.model)
    settings = model_folder(embedder.model) / "preprocessor_config.json"
    has_patches = isinstance(getattr(network.config, "patch_size", None), int)
    merges_them = hasattr(network.config, "depths")  # as a Swin does
    if not has_patches or merges_them or not settings.is_file():
        raise SourceError(embedder.model, "this is not a vision transformer like ViT or DINOv2.")
    pixels = json.loads(settings.read_text())
    mean, deviation = (torch.tensor(pixels[key], device=embedder.device) for key in ("image_mean", "image_std"))
    return network.to(embedder.device).eval(), mean, deviation


def _unit(vectors: torch.Tensor) -> NDArray[np.float32]:
    return torch.nn.functional.normalize(vectors.float()).cpu().numpy()
