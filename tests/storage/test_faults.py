import errno
import itertools
import json
import os
import pickle

import pytest

from tests.faults.gate import Gate
from tests.support import write
from unidist.errors import StorageError
from unidist.state.access import Access
from unidist.storage import locate, retries


@pytest.fixture
def gate(bucket, variables):
    with Gate("127.0.0.1", os.environ["AWS_ENDPOINT_URL"]) as proxy:
        variables(AWS_ENDPOINT_URL=proxy.address)
        yield proxy


@pytest.mark.parametrize("fault", ["away", "busy", "dropped", "cut", "unanswered"])
def test_every_kind_of_request_sits_out_a_fault(bucket, gate, fault):
    faults, file, content = itertools.cycle([fault, None, None]), bucket / "a/file", os.urandom(300_000)
    gate.rule = lambda *_: next(faults)
    for _ in range(3):  # so that the fault meets each request
        file.write(content)
        assert (file.read(), bucket.files(), file.is_file()) == (content, {"a/file": len(content)}, True)
        assert (file.swap(content, b"new"), file.swap(content, b"late"), file.read()) == (True, False, b"new")
        file.delete()
        assert not file.parent.is_folder()
    assert len(gate.faults) > 10


def test_an_outage_that_goes_on_is_given_up(bucket, gate, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE", 0.2)
    (bucket / "file").write(b"x")
    gate.rule = lambda *_: "busy"
    with pytest.raises(StorageError, match=r"file: the store answers with an error \(SlowDown\). That went on"):
        (bucket / "file").read()


def away_for(gate, requests):
    faults = iter(["away"] * requests)
    gate.rule = lambda *_: next(faults, None)


@pytest.mark.parametrize("reason", ["it has answered", "the driver sent it"])
def test_only_a_store_that_is_known_to_work_is_waited_for(bucket, gate, variables, monkeypatch, reason):
    monkeypatch.setattr(retries, "FIRST_PATIENCE", 0)
    away_for(gate, 1)
    with pytest.raises(StorageError, match="does not answer"):
        (bucket / "file").write(b"x")
    bucket._connection.cache_clear()

    if reason == "it has answered":
        assert not (bucket / "file").is_file()
    else:
        bucket = pickle.loads(pickle.dumps(bucket))
    away_for(gate, 3)
    (bucket / "file").write(b"x")
    assert (len(gate.faults), (bucket / "file").read()) == (4, b"x")


def test_a_worker_that_gave_up_does_not_wait_again_until_the_store_is_back(bucket, gate, monkeypatch):
    file = pickle.loads(pickle.dumps(bucket / "file"))
    monkeypatch.setattr(retries, "FIRST_PATIENCE", 0)
    for patience in (0, 300):
        monkeypatch.setattr(retries, "PATIENCE", patience)
        away_for(gate, 1)
        with pytest.raises(StorageError, match="That went on"):
            file.delete()
    file.write(b"x")
    away_for(gate, 3)
    assert file.read() == b"x"


def test_a_nodes_first_proof_of_access_is_patient_only_if_another_has_passed(bucket, gate, monkeypatch):
    (bucket / "lock.json").write(b"{}")
    access = pickle.loads(pickle.dumps(Access((), bucket)))
    monkeypatch.setattr(retries, "FIRST_PATIENCE", 0)
    type(bucket)._connection.cache_clear()
    away_for(gate, 1)
    with pytest.raises(StorageError, match="That went on"):
        access.prove()
    type(bucket)._connection.cache_clear()
    away_for(gate, 1)
    access.prove(patient=True)


def test_a_listing_goes_on_where_an_outage_stopped_it(bucket, gate):
    for name in "abcde":
        (bucket / name).write(b"x")
    faults = itertools.cycle([None, "away", "busy"])
    gate.rule = lambda *_: next(faults)
    assert [name for name, _ in bucket._list(MaxKeys=2)] == list("abcde")
    assert len(gate.faults) == 4


@pytest.mark.parametrize(
    ("bucket_name", "values", "code", "message"),
    [
        ("nowhere", {}, 2, "there is no bucket 'nowhere'"),
        (None, {"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"}, 2, "refused access (SignatureDoesNotMatch)"),
        (None, {"AWS_ACCESS_KEY_ID": "nobody"}, 2, "refused access (InvalidAccessKeyId)"),
        (None, {"AWS_ENDPOINT_URL": "http://me:a-wrong-secret@127.0.0.1:9"}, 1, "127.0.0.1:9 does not answer"),
        ("me:a-wrong-secret@bucket", {}, 2, "keys do not belong in an address"),
    ],
)
def test_a_wrong_store_gives_one_message_before_any_work(
    cli, small_demo, bucket, variables, monkeypatch, bucket_name, values, code, message
):
    monkeypatch.setattr(retries, "FIRST_PATIENCE", 0)
    variables(**values)
    outcome = cli("run", small_demo, f"output=s3://{bucket_name or bucket.bucket}/run")
    assert (outcome.code, message in outcome.err, len(outcome.err.splitlines())) == (code, True, 1), outcome.err
    assert "a-wrong-secret" not in outcome.err


def test_a_network_disk_that_is_away_for_a_moment_is_waited_for(tmp_path, monkeypatch):
    faults = [OSError(errno.ESTALE, "Stale file handle")] * 2

    def flaky(_):
        if faults:
            raise faults.pop()

    monkeypatch.setattr(os, "fsync", flaky)
    locate(tmp_path / "file").write(b"x")
    assert (faults, [path.read_bytes() for path in tmp_path.iterdir()]) == ([], [b"x"])


def test_a_full_disk_gives_one_message_and_keeps_the_old_file(cli, small_demo, tmp_path, monkeypatch):
    def no_room(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    file = locate(write(tmp_path / "file", "old"))
    monkeypatch.setattr(os, "fsync", no_room)
    with pytest.raises(StorageError, match="file: the disk is full"):
        file.write(b"new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    outcome = cli("run", small_demo, f"output={tmp_path}")
    assert (outcome.code, "the disk is full" in outcome.err, len(outcome.err.splitlines())) == (1, True, 1)


def test_status_keeps_the_last_error_without_secrets(cli, small_demo, tmp_path):
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    assert "no job has worked here" in cli("status", tmp_path).err
    assert cli("unify", small_demo, f"output={tmp_path}", "train.seed=7").code == 2

    assert "unidist unify: failed." in cli("status", tmp_path).out
    status = json.loads(cli("status", tmp_path, "--json").out)
    assert ("no partitioned model" in status["error"], status["seeds"]) == (True, {"train": 7})
    assert status["versions"].keys() >= {"unidist", "ray", "torch"}
    assert secret not in cli("unify", small_demo, f"aws_secret_access_key={secret}", f"train.preset={secret}").err
