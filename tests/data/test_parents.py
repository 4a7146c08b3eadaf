import pytest

from tests.support import coco, read_dataset, write
from unidist.data.labels import Label
from unidist.data.parents import ancestors_across, with_parents
from unidist.errors import InputError

PARENTS = {"set:kitten": ["earlier:cat"], "earlier:cat": ["set:animal"]}
CAT = Label("earlier", "7", "cat")


@pytest.fixture
def dataset(tmp_path):
    write(tmp_path / "a.json", coco(["animal", "kitten"], []))
    return read_dataset(tmp_path, val={"annotations": "a.json"})[0]


@pytest.mark.parametrize("repeats_loaded_labels", [False, True])
def test_ancestry_passes_through_labels_that_are_not_loaded(dataset, repeats_loaded_labels):
    animal, kitten = dataset.labels
    others = [kitten, CAT] if repeats_loaded_labels else [CAT]
    assert ancestors_across([dataset], PARENTS, others) == {animal: [], kitten: [animal, CAT], CAT: [animal]}
    assert with_parents([dataset], PARENTS, others)[0].splits["val"].ancestors == ((), (0,))


def test_unknown_parents_and_circles_are_errors(dataset):
    with pytest.raises(InputError, match="there is no label 'earlier:cat'"):
        ancestors_across([dataset], PARENTS)
    with pytest.raises(InputError, match="'set:animal' is its own ancestor"):
        ancestors_across([dataset], PARENTS | {"set:animal": ["set:kitten"]}, [CAT])
