import pytest
import torch

from unidist.errors import InputError
from unidist.storage import locate
from unidist.training.checkpoints import Checkpoints


@pytest.fixture
def checkpoints(tmp_path):
    checkpoints = Checkpoints(locate(tmp_path))
    for step in (1, 2):
        checkpoints.save(step, {"step": torch.tensor(step)})
    return checkpoints


DAMAGED_LISTS = {  # the damage, and the newest step that can still be trusted
    "its end is lost": (lambda data: data[:-5], 2),
    "its last checksum is lost": (lambda data: data[:-40], 1),
    "a step has changed": (lambda data: data.replace(b'"step": 2', b'"step": 7'), 2),
    "it is empty": (lambda data: b"", None),
    "it is no text": (lambda data: b"\xff\x00\xfe" * 9, None),
}


@pytest.mark.parametrize("case", DAMAGED_LISTS)
def test_a_damaged_list_costs_only_the_checkpoints_whose_checksum_is_lost(checkpoints, case, caplog):
    damage, step = DAMAGED_LISTS[case]
    file = checkpoints.folder / "checkpoints.json"
    file.write(damage(file.read()))

    assert checkpoints.newest() == (step and (step, {"step": step}))
    checkpoints.save(3, {"step": torch.tensor(3)})
    assert checkpoints.newest() == (3, {"step": 3})
    assert [str(file) in message for message in caplog.messages] == [True]


def test_a_later_formats_checkpoints_are_left_alone(checkpoints):
    file = checkpoints.folder / "checkpoints.json"
    file.write(b'{"format": 2, "of another shape": []}')
    with pytest.raises(InputError, match="Upgrade unidist"):
        checkpoints.newest()
    assert len(checkpoints.folder.files()) == 3
