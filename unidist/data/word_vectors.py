"""Word vectors in GloVe's text format: on each line a word, then its numbers."""

import io
import re
from collections.abc import Sequence

import numpy as np

from unidist.data.table import Floats
from unidist.errors import InputError
from unidist.parsing.text import parse_number, utf8_bytes
from unidist.storage import Location


def embed_names(names: Sequence[str], source: Location) -> Floats:
    """Return a unit vector for each name: the direction of its known words' sum. Zero if none is known."""
    words = [re.findall(r"[^\W_]+", name.lower()) for name in names]
    vectors, width = _read(source, {word for own in words for word in own})
    sums = np.array([sum((vectors.get(word, 0) for word in own), np.zeros(width)) for own in words])
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-300)


def _read(source: Location, words: set[str]) -> tuple[dict[str, Floats], int]:
    """Only the lines of the wanted words are parsed: these files have millions."""
    wanted = {word.encode() for word in words}
    vectors: dict[str, Floats] = {}
    width = 0
    for number, line in enumerate(io.BytesIO(utf8_bytes(source)), start=1):
        word, *rest = line.split(maxsplit=1) or [b""]
        if not word or (width and word.lower() not in wanted) or (number == 1 and re.fullmatch(rb"\d+ \d+\s*", line)):
            continue  # The last is word2vec's header.
        fields = b"".join(rest).decode(errors="replace").split()
        width = width or len(fields)
        try:
            vector = np.array([parse_number(field) for field in fields])
        except ValueError:
            if len(fields) > width:  # Some of GloVe's "words" hold spaces.
                continue
            vector = np.array([np.nan])
        if not 0 < len(vector) == width or not np.isfinite(vector).all():
            raise InputError(f"{source}, line {number}: should be a word and as many numbers as on the first line.")
        if word.islower() or word.lower().decode(errors="replace") not in vectors:  # A capital only stands in.
            vectors[word.lower().decode(errors="replace")] = vector
    if not width:
        raise InputError(f"{source}: there are no word vectors in this file.")
    return vectors, width
