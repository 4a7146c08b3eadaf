"""The two compiled JSON scanners, against the libraries that could take their place:

python -m benchmarks.scanners FOLDER

FOLDER keeps the generated files, 180 MB. Each reading has a process of its own, and is timed after its imports.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pyarrow as pa
from pyarrow import json as arrow_json

from benchmarks import reading, scoring
from benchmarks.timing import REPEATS
from unidist.data.formats.coco import _box_columns, _Piece
from unidist.data.results import scanner
from unidist.data.results.columns import read_written
from unidist.parsing.json_files import read_json
from unidist.parsing.json_pieces import read_json_in_pieces
from unidist.parsing.json_scanner import last_cut
from unidist.storage import locate

TRUTH, RESULTS = "boxes.json", "boxes-5000/results.json"


def truth_in_pieces(file: Path) -> int:
    pieces = read_json_in_pieces(locate(file), _Piece, "COCO")
    return sum(len(columns["id"]) for columns in [_box_columns(piece.annotations or []) for piece in pieces])


def truth_by_msgspec(file: Path) -> int:
    return len(_box_columns(read_json(locate(file), _Piece, "COCO").annotations)["id"])


def results_by_scanner(file: Path) -> int:
    return len(read_written(locate(file)).score)


def results_by_msgspec(file: Path) -> int:
    with mock.patch.object(scanner, "scan_results", return_value=None):
        return results_by_scanner(file)


def results_by_pyarrow(file: Path) -> int:
    """pyarrow reads one object a line. Making lines so is right only for flat records, which favours it."""
    lines = file.read_bytes().replace(b"}, {", b"}\n{")
    return len(arrow_json.read_json(pa.BufferReader(pa.py_buffer(lines)[1:-1])))


READERS = {
    TRUTH: (truth_in_pieces, truth_by_msgspec),
    RESULTS: (results_by_scanner, results_by_msgspec, results_by_pyarrow),
}


def write_files(folder: Path) -> None:
    scoring.write_case((folder / RESULTS).parent)
    reading.IMAGES, reading.BOXES = 150_000, 1_000_000
    reading.write_file(folder / TRUTH)


def read_once(reader: str, file: Path) -> None:
    """Print the CPU seconds, the peak gigabytes and the number of records."""
    last_cut(b"{}"), scanner.scan_results(b"[]"), pa.array([0])  # These load kernels and modules.
    start = time.process_time()
    records = globals()[reader](file)
    print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, records)


def in_a_process(*arguments: object) -> list[float]:
    output = subprocess.check_output([sys.executable, "-m", "benchmarks.scanners", *map(str, arguments)])
    return list(map(float, output.split()))


def compare(folder: Path) -> None:
    if not (folder / TRUTH).exists():
        in_a_process("--write", folder)
    for file, readers in READERS.items():
        runs = [[in_a_process("--read", each.__name__, folder / file) for each in readers] for _ in range(REPEATS)]
        medians = [sorted(of_reader)[REPEATS // 2] for of_reader in zip(*runs, strict=True)]
        our_seconds, our_gigabytes, _ = medians[0]
        for reader, (seconds, gigabytes, records) in zip(readers, medians, strict=True):
            print(
                f"{reader.__name__}: {records:,.0f} records, {seconds:.2f} CPU s ({seconds / our_seconds:.1f} x), "
                f"{gigabytes:.2f} GB ({gigabytes / our_gigabytes:.1f} x)"
            )


if __name__ == "__main__":
    if sys.argv[1] == "--write":
        write_files(Path(sys.argv[2]))
    elif sys.argv[1] == "--read":
        read_once(sys.argv[2], Path(sys.argv[3]))
    else:
        compare(Path(sys.argv[1]))
