"""Word vectors in GloVe's text format: on each line a word, then its numbers."""

import io
import re
from collections.abc import Sequence
from itertools import chain

import numpy as np

from unidist.data.names import plain_name, without_signs, words_of
from unidist.data.table import Floats
from unidist.errors import SourceError
from unidist.parsing.text import parse_number, utf8_bytes
from unidist.storage import Location


def embed_names(names: Sequence[str], source: Location) -> Floats:
    """Return a unit vector for each name: the direction of its words' sum. Zero if any of them is unknown."""
    words_of_names = [without_signs(words_of(name)) for name in names]
    vectors, width = _read(source, set(chain.from_iterable(words_of_names)))
    sums = np.zeros((len(names), width))
    for row, words in enumerate(words_of_names):
        if vectors.keys() >= set(words):
            sums[row] = sum(vectors[word] for word in words)
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-300)


def _read(source: Location, words: set[str]) -> tuple[dict[str, Floats], int]:
    """Return the vectors of `words` and their length. Other lines are not parsed, since there are millions."""
    vectors: dict[str, Floats] = {}
    width = 0
    for number, line in enumerate(io.BytesIO(utf8_bytes(source)), start=1):
        word, *rest = line.split(maxsplit=1) or [b""]
        is_word2vec_header = number == 1 and re.fullmatch(rb"\d+ \d+\s*", line)
        key = plain_name(word.decode(errors="replace"))
        if not word or is_word2vec_header or (width and key not in words):
            continue
        fields = b"".join(rest).decode(errors="replace").split()
        width = width or len(fields)
        try:
            vector = np.array([parse_number(field) for field in fields])
        except ValueError:
            if len(fields) > width:  # Some of GloVe's "words" hold spaces.
                continue
            vector = np.array([np.nan])
        if not 0 < len(vector) == width or not np.isfinite(vector).all():
            raise SourceError(source, "should be a word and as many numbers as on the first line.", f"line {number}")
        if word == key.encode() or key not in vectors:  # A capitalised word only stands in for a lower-case one.
            vectors[key] = vector
    if not width:
        raise SourceError(source, "there are no word vectors in this file.")
    return vectors, width
