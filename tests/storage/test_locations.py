import fcntl
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from unidist.errors import InputError, MissingFileError
from unidist.pipeline.publish import publish_file
from unidist.state.stage import Stage
from unidist.storage import locate, s3


@pytest.fixture(params=["folder", "s3"])
def folder(request, tmp_path):
    return locate(tmp_path) if request.param == "folder" else request.getfixturevalue("bucket") / "prefix"


def test_files_are_written_listed_read_and_deleted(folder):
    (folder / "a/é x.txt").write(b"hello")
    (folder / "a/empty").write(b"")
    (folder / "ab").write(b"12")
    assert folder.files() == {"a/empty": 0, "a/é x.txt": 5, "ab": 2}
    assert (folder / "a").files() == {"empty": 0, "é x.txt": 5}
    assert [(folder / "a/é x.txt").read(), (folder / "a/é x.txt").read(2), (folder / "a/empty").read(2)] == [
        *(b"hello", b"he", b""),
    ]
    assert [((folder / name).is_file(), (folder / name).is_folder()) for name in ("a", "ab", "c")] == [
        *((False, True), (True, False), (False, False)),
    ]
    assert pickle.loads(pickle.dumps(folder / "a" / "../ab")).read() == b"12"
    (folder / "ab").delete()
    with pytest.raises(MissingFileError, match="ab: there is no such file"):
        (folder / "ab").read()


def test_a_missing_bucket_is_named(minio):
    with pytest.raises(InputError, match="there is no bucket 'nowhere'"):
        locate("s3://nowhere/file").write(b"x")


def test_links_are_followed_but_not_in_circles(tmp_path):
    (locate(tmp_path) / "real/file").write(b"x")
    (tmp_path / "set").mkdir()
    (tmp_path / "set/images").symlink_to(tmp_path / "real")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    assert locate(tmp_path / "set").files() == {"images/file": 1}


def kill_a_writer(file):
    program = (
        "import os, sys; from unidist.storage import locate; "
        "os.fsync = lambda _: os.kill(os.getpid(), 9); locate(sys.argv[1]).write(b'half')"
    )
    assert subprocess.run([sys.executable, "-c", program, file]).returncode == -9


def test_only_the_drafts_of_dead_writers_are_removed(tmp_path):
    users = [".notes.unfinished", "thesis.unfinished"]
    for name in users:
        (tmp_path / name).write_text("mine")
    folder = locate(tmp_path)
    kill_a_writer(tmp_path / "dead")
    with (folder / "alive").replacing() as file:
        file.write(b"whole")
        assert (len(list(tmp_path.iterdir())), list(folder.files())) == (4, users)
        folder.remove_drafts()
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([*users, "alive"])
    assert (folder / "alive").read() == b"whole"


def test_a_draft_that_is_removed_before_its_lock_is_made_again(tmp_path, monkeypatch):
    lock = fcntl.flock

    def late_lock(*arguments):
        monkeypatch.setattr(fcntl, "flock", lock)
        locate(tmp_path).remove_drafts()
        assert not any(tmp_path.iterdir())
        lock(*arguments)

    monkeypatch.setattr(fcntl, "flock", late_lock)
    locate(tmp_path / "file").write(b"whole")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"whole"]


def test_writing_a_single_result_again_clears_the_draft_of_a_killed_command(tmp_path):
    kill_a_writer(tmp_path / "model.onnx")
    kill_a_writer(tmp_path / ".shards/0.npz")
    publish_file(locate(tmp_path / "model.onnx"), b"whole", overwrite=False)
    locate(tmp_path / ".shards").delete_all()
    assert sorted(path.name for path in tmp_path.iterdir()) == [".model.onnx.unidist", "model.onnx"]


def test_a_missing_file_keeps_its_parts_on_the_way_from_a_worker(folder):
    with pytest.raises(MissingFileError) as raised:
        (folder / "absent").read()
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.source, error.cause) == (f"{folder}/absent", "there is no such file. Check the path.")


def test_of_rivals_for_a_file_one_wins(folder):
    file = folder / "file"
    for old in (None, b"old"):
        with ThreadPoolExecutor(8) as pool:
            won = list(pool.map(lambda rival, old=old: file.swap(old, bytes([rival])), range(8)))
        assert (sum(won), file.read()) == (1, bytes([won.index(True)]))
        file.write(b"old")
    assert not (folder / "absent").swap(b"old", b"new")


def test_a_stage_is_done_only_with_its_manifest_and_all_its_files(folder):
    stage = Stage(folder, "step", setting=1)
    (stage.folder / "result").write(b"42")
    assert not Stage(folder, "step", setting=1).done
    assert stage.reusable_files() == {"result"}
    stage.commit(["result"])
    assert Stage(folder, "step", setting=1).read("result") == b"42"
    assert not Stage(folder, "step", setting=2).done
    (stage.folder / "result").write(b"4")
    assert not stage.reusable_files()
    assert not Stage(folder, "step", setting=1).done


def test_a_stage_stands_for_its_content_and_notices_a_change(folder):
    stages = [Stage(folder, "step", setting=setting) for setting in range(3)]
    for stage, content in zip(stages, (b"same", b"same", b"else"), strict=True):
        stage.finish({"result": content})
    assert stages[0].digest == stages[1].digest != stages[2].digest
    (stages[0].folder / "result").write(b"sane")
    with pytest.raises(InputError, match="result: the file has changed"):
        stages[0].verified()


def test_a_bad_endpoint_is_named(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:9")
    with pytest.raises(InputError, match="AWS_ENDPOINT_URL: Invalid endpoint"):
        s3._client.__wrapped__()


@pytest.mark.parametrize(
    "expected", [["b", "c/1", "é", "a", "zz", "c/0"], ["", "0", "1", "2"], list("abcdefghijklmnop")]
)
def test_a_listing_in_parts_is_the_whole_listing(bucket, monkeypatch, expected):
    monkeypatch.setattr(s3, "_FEWEST_IN_A_PART", 1)
    names = ["a", "b", "c.jpg", "c/0", "c/1", "d", "é"]
    for name in (*(f"set/{name}" for name in names), "set2/a", "a"):
        (bucket / name).write(b"x")
    assert list((bucket / "set").files(expected)) == names


@pytest.mark.parametrize(
    ("endpoint", "checksums"),
    [("https://storage.googleapis.com", "when_required"), ("http://127.0.0.1:9", "when_supported")],
)
def test_only_googles_store_is_spared_the_checksums_that_it_refuses(variables, endpoint, checksums):
    variables(AWS_ENDPOINT_URL=endpoint)  # No request is made.
    assert s3._client().meta.config.request_checksum_calculation == checksums
