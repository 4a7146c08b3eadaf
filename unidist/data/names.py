"""The words of a class name in any script, and when two names are the same."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from unidist.data.labels import plain_name
from unidist.data.table import Flags


def words_of(name: str) -> list[str]:
    """Return a name's words and signs, in lower case. Spaces and other punctuation only separate them.

    A word keeps its combining marks, such as Hindi's vowels. A sign is an emoji or another symbol, a minus, or the
    punctuation within a number: `Rh+ 1.5` gives `rh`, `+`, `1`, `.` and `5`.
    """
    text = re.sub("[`|\ufe0e\ufe0f]", " ", plain_name(name))  # The last two choose how an emoji is drawn.
    marks, symbols = (re.escape("".join(c for c in text if unicodedata.category(c)[0] == kind)) for kind in "MS")
    word = rf"(?:[^\W_]|[{marks}])+" if marks else r"[^\W_]+"
    minus = r"|(?<![^\W_])-(?=\d)|-$" if text.count("-") == 1 else ""  # Roboflow writes (this) as -this-.
    return re.findall(rf"{word}|[#%{symbols}]|(?<=\d)[.,:/](?=\d){minus}", text)


def spelling_of(name: str) -> str:
    """Return what equal names share: their words and signs, with a space left only between two numbers."""
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(words_of(name)))


def differ_in_detail(names: Sequence[str]) -> Flags:
    """Return (names, names): whether two names have other numbers, or differ only in signs and accents.

    An embedding hardly tells `limit 30` from `limit 50`, and often not `Rh+` from `Rh-` at all.
    """
    spellings = list(map(spelling_of, names))
    letters = ["".join(filter(str.isalnum, unicodedata.normalize("NFKD", each))) for each in spellings]
    numbers = [" ".join(re.findall(r"\d+", each)) for each in spellings]
    has_number = np.array(list(map(bool, numbers)), bool)
    return (same(letters) & ~same(spellings)) | (has_number[:, None] & has_number & ~same(numbers))


def same(texts: Sequence[str]) -> Flags:
    """Return (texts, texts): whether two texts are equal."""
    number = np.unique(texts, return_inverse=True)[1]
    return number[:, None] == number
