"""A compiled reader for the usual form of a COCO result file: whole-number ids and plain numbers.

Reading results is most of `unify`'s work. msgspec builds an object for each box, which takes four times as long, and
holds the GIL meanwhile. This fills the columns directly. It gives up on any other form, and leaves that to msgspec.
Positions are -1 once it has given up; every helper passes that on.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from unidist.data.table import Floats, Indices

Text = NDArray[np.uint8]

_SPACE, _QUOTE, _COMMA, _COLON, _MINUS, _PLUS, _POINT, _ZERO, _E, _BACKSLASH = b' ",:-+.0e\\'
_OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"
_IMAGE, _CATEGORY, _BOX, _SCORE = (
    np.frombuffer(f'"{key}"'.encode(), np.uint8) for key in ("image_id", "category_id", "bbox", "score")
)
_SHORTEST_RESULT = len('{"image_id":0,"category_id":0,"bbox":[0,0,0,0],"score":0}')
_POWERS = np.array([float(10**power) for power in range(23)])  # those that a double holds exactly
_MOST_DIGITS = 10**18

_helper = njit(_nrt=False, forceinline=True, error_model="numpy")


def scan_results(data: bytes) -> tuple[Indices, Indices, Floats, Floats] | None:
    """Return the image ids, category ids, boxes and scores, or None if the file is not in the usual form."""
    room = len(data) // _SHORTEST_RESULT + 1  # Pages that are never written take no memory.
    image = np.empty(room, np.int64)
    category = np.empty(room, np.int64)
    xywh = np.empty((room, 4))
    score = np.empty(room)
    count = _scan(np.frombuffer(data, np.uint8), image, category, xywh, score)
    return None if count < 0 else (image[:count], category[:count], xywh[:count], score[:count])


@_helper
def _byte(text: Text, position: int) -> int:
    return text[np.uint64(position)] if 0 <= position < len(text) else 0


@_helper
def _skip_space(text: Text, position: int) -> int:
    while 0 < _byte(text, position) <= _SPACE:
        position += 1
    return position


@_helper
def _expect(text: Text, position: int, byte: int) -> int:
    position = _skip_space(text, position)
    return _skip_space(text, position + 1) if _byte(text, position) == byte else -1


@_helper
def _is_key(text: Text, position: int, key: Text) -> bool:
    length = 0
    while length < len(key) and _byte(text, position + length) == key[length]:
        length += 1
    return length == len(key)


@_helper
def _digits(text: Text, position: int, value: int) -> tuple[int, int]:
    """Append one or more digits to `value`."""
    start = position
    while _ZERO <= _byte(text, position) <= _ZERO + 9:
        if value >= _MOST_DIGITS // 10:
            return -1, 0
        value = 10 * value + _byte(text, position) - _ZERO
        position += 1
    return position if position > start else -1, value


@_helper
def _whole_number(text: Text, position: int) -> tuple[int, int]:
    end, value = _digits(text, position, 0)
    return -1 if _byte(text, position) == _ZERO and end > position + 1 else end, value  # JSON has no leading zeros.


@_helper
def _halves(value: float) -> tuple[float, float]:
    """Split a double into two whose products with other halves are exact."""
    spread = value * 134217729.0
    high = spread - (spread - value)
    return high, value - high


@_helper
def _divide(digits: int, power: float) -> float:
    """Return the double nearest to digits / power, also where a double cannot hold `digits` (Dekker, 1971)."""
    quotient = digits / power
    if digits < 2**53:
        return quotient
    (a, b), (c, d) = _halves(quotient), _halves(power)
    product = quotient * power
    rounding = ((a * c - product) + a * d + b * c) + b * d
    return quotient + ((digits - np.int64(product)) - rounding) / power


@_helper
def _number(text: Text, position: int) -> tuple[int, float]:
    negative = _byte(text, position) == _MINUS
    position, digits = _whole_number(text, position + negative)
    places = 0
    if _byte(text, position) == _POINT:
        start = position + 1
        position, digits = _digits(text, start, digits)
        places = position - start
    if _byte(text, position) | 32 == _E:
        sign = _byte(text, position + 1)
        position, exponent = _digits(text, position + 1 + (sign == _MINUS) + (sign == _PLUS), 0)
        places += exponent if sign == _MINUS else -exponent
    if position < 0 or not 0 <= places < len(_POWERS):
        return -1, 0.0
    value = _divide(digits, _POWERS[places])
    return position, -value if negative else value


@_helper
def _skip_member(text: Text, position: int) -> int:
    """Pass over a key and value that we have no use for, such as a mask, to the comma or brace after them."""
    depth = 0
    quoted = False
    while position < len(text):
        byte = _byte(text, position)
        if quoted:
            position += byte == _BACKSLASH
            quoted = byte != _QUOTE
        elif depth == 0 and byte in (_COMMA, _CLOSE_OBJECT):
            return position
        else:
            quoted = byte == _QUOTE
            depth += (byte in (_OPEN_LIST, _OPEN_OBJECT)) - (byte in (_CLOSE_LIST, _CLOSE_OBJECT))
        position += 1
    return -1


@njit(cache=True, nogil=True, _nrt=False, error_model="numpy")
def _scan(text: Text, image: Indices, category: Indices, xywh: Floats, score: Floats) -> int:
    position = _expect(text, 0, _OPEN_LIST)
    count = 0
    while _byte(text, position) != _CLOSE_LIST:
        if count:
            position = _expect(text, position, _COMMA)
        seen = 0  # a bit for each of the four keys
        separator = _OPEN_OBJECT
        while _byte(text, position) == separator:
            position = _skip_space(text, position + 1)
            separator = _COMMA
            if _is_key(text, position, _IMAGE):
                position, image[count] = _whole_number(text, _expect(text, position + len(_IMAGE), _COLON))
                seen |= 1
            elif _is_key(text, position, _CATEGORY):
                position, category[count] = _whole_number(text, _expect(text, position + len(_CATEGORY), _COLON))
                seen |= 2
            elif _is_key(text, position, _SCORE):
                position, score[count] = _number(text, _expect(text, position + len(_SCORE), _COLON))
                seen |= 4
            elif _is_key(text, position, _BOX):
                position = _expect(text, position + len(_BOX), _COLON)
                for column in range(4):
                    position = _expect(text, position, _COMMA if column else _OPEN_LIST)
                    position, xywh[count, column] = _number(text, position)
                position = _expect(text, position, _CLOSE_LIST)
                seen |= 8
            else:
                position = _skip_member(text, position) if _byte(text, position) == _QUOTE else -1
            position = _skip_space(text, position)
        position = _expect(text, position, _CLOSE_OBJECT)
        if position < 0 or seen != 0b1111:
            return -1
        count += 1
    return count if _skip_space(text, position + 1) == len(text) else -1
