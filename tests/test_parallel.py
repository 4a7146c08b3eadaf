import itertools
import threading
import time

import pytest

from unidist.errors import InputError
from unidist.parallel import read_ahead


def test_reading_ahead_keeps_the_order_and_takes_no_more_than_16_items_ahead():
    def slow_if_even(item):
        time.sleep(0.01 * (item % 2 == 0))
        return item

    items = itertools.count()
    assert list(itertools.islice(read_ahead(slow_if_even, items), 10)) == list(range(10))
    assert next(items) == 10 + 16


def test_an_error_arrives_unchanged_in_its_place_and_leaves_no_thread():
    error, threads = InputError("file: cause"), set(threading.enumerate())

    def fail_at_2(item):
        if item == 2:
            raise error
        return item

    results = read_ahead(fail_at_2, range(100))
    assert [next(results), next(results)] == [0, 1]
    with pytest.raises(InputError) as raised:
        next(results)
    assert raised.value is error
    assert set(threading.enumerate()) <= threads
