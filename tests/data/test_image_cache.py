import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from diskcache.core import MODE_PICKLE

from tests.support import coco, read_dataset, write
from unidist.data.images.cache import ImageCache
from unidist.storage import locate

SIZE = 100_000  # bytes of each image
ROOMY = 100 * SIZE


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UNIDIST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def stored(tmp_path):
    """Makes a split in a folder. Each byte of an image is its row number."""

    def make(folder, count):
        write(tmp_path / "a.json", coco(["cat"], [], images=count))
        split = read_dataset(tmp_path, train={"annotations": "a.json"})[0].splits["train"]
        split = replace(split, image_folder=folder, images=replace(split.images, bytes=np.full(count, SIZE)))
        for row in range(count):
            split.image_file(row)[0].write(bytes([row]) * SIZE)
        return split

    return make


def overwrite(split):
    for row in range(len(split.images)):
        split.image_file(row)[0].write(b"x" * SIZE)


def test_images_from_s3_are_kept_within_the_limit(bucket, stored, cache_folder):
    split, limit = stored(bucket, 21), 21 * SIZE  # The index takes some of it, so the last image does not fit.
    cache = ImageCache(limit)
    for row in (*range(20), 0, 20):
        cache.read(split, row)
    overwrite(split)

    assert sum(file.stat().st_size for file in cache_folder.rglob("*.val")) <= limit
    assert [ImageCache(limit).read(split, row)[0] for row in (0, 19, 20, 1)] == [0, 19, 20, ord("x")]


def test_threads_share_the_copies(bucket, stored, cache_folder):
    split, cache, rows = stored(bucket, 8), ImageCache(ROOMY), list(range(8)) * 4
    for _ in range(2):
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda row: cache.read(split, row)[0], rows)) == rows
        overwrite(split)


def test_another_checksum_is_another_image(bucket, stored, cache_folder):
    split, cache = stored(bucket, 1), ImageCache(ROOMY)
    old, new = (replace(split, images=replace(split.images, checksum=pa.array([text]))) for text in ("old", "new"))
    cache.read(old, 0)
    overwrite(split)
    assert (cache.read(old, 0)[0], cache.read(new, 0)[0]) == (0, ord("x"))


def test_nothing_is_created_for_local_images_or_without_room(bucket, stored, cache_folder, tmp_path):
    assert ImageCache(ROOMY).read(stored(locate(tmp_path / "local"), 1), 0) == bytes(SIZE)
    assert ImageCache(0).read(stored(bucket, 1), 0) == bytes(SIZE)
    assert not cache_folder.exists()


@pytest.mark.parametrize("damaged", ["*.val", "cache.db*"])
def test_a_damaged_cache_only_costs_time(bucket, stored, cache_folder, damaged):
    split = stored(bucket, 1)
    ImageCache(ROOMY).read(split, 0)
    files = list(cache_folder.rglob(damaged))
    for file in files:
        file.unlink()
        file.write_bytes(b"damaged" * 100)
    assert files
    assert ImageCache(ROOMY).read(split, 0) == bytes(SIZE)


def test_a_cache_that_cannot_be_made_only_costs_time(bucket, stored, cache_folder):
    cache_folder.write_text("a file is in the way")
    assert ImageCache(ROOMY).read(stored(bucket, 1), 0) == bytes(SIZE)


def test_nothing_is_unpickled(bucket, stored, cache_folder):
    split = stored(bucket, 1)
    ImageCache(ROOMY).read(split, 0)
    with closing(sqlite3.connect(cache_folder / "images/cache.db")) as index, index:
        index.execute("UPDATE Cache SET mode = ?, value = ?", (MODE_PICKLE, pickle.dumps(b"x" * SIZE)))
    assert ImageCache(ROOMY).read(split, 0) == bytes(SIZE)
