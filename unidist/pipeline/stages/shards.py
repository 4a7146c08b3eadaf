"""A stage whose files are computed one by one, so that it resumes where it was cut off."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from unidist.console import track
from unidist.data.table import Arrays
from unidist.parallel import Item, Map, Shared, read_ahead
from unidist.state.stage import Stage, array_bytes


def shard_name(number: int) -> str:
    return f"{number:08d}.npz"


def numbered(batches: Sequence[Sequence[Item]]) -> dict[str, Sequence[Item]]:
    return {shard_name(number): batch for number, batch in enumerate(batches)}


def write_shards(
    stage: Stage,
    shards: Mapping[str, Sequence[Item]],
    mapper: Map,
    function: Callable[[Shared, Sequence[Item]], Arrays],
    shared: Shared,
    title: str,
    apart: Sequence[str] = (),
) -> None:
    """Write `function(shared, items)` under each shard's name, and commit.

    An array that is named in `apart` goes into a file that begins with that name, to be read on its own.
    """
    files_of = {name: [name, *(f"{key}-{name}" for key in apart)] for name in shards}
    reusable = stage.reusable_files()
    missing = sorted(name for name in shards if not reusable.issuperset(files_of[name]))
    work = [shards[name] for name in missing]
    with track(title, sum(map(len, work))) as tracker:

        def files() -> Iterator[tuple[str, bytes]]:
            for name, arrays in zip(missing, mapper(function, shared, work), strict=True):
                yield from ((f"{key}-{name}", array_bytes({key: arrays.pop(key)})) for key in apart)
                yield name, array_bytes(arrays)
                tracker.advance(len(shards[name]))

        for _ in read_ahead(lambda file: (stage.folder / file[0]).write(file[1]), files()):
            pass
    stage.commit(file for files in files_of.values() for file in files)
