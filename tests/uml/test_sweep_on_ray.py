"""The sweep on Ray Tune, on a local Ray."""

import json

import pytest

from tests.support import run_unidist, write
from tests.uml.planted import write_images

pytestmark = pytest.mark.slow


def test_images_are_embedded_and_swept_on_a_local_ray(tmp_path, backbone, open_page):
    write_images(tmp_path / "pictures")
    settings = {"output": "out", "examples": {"pictures": "pictures"}, "features": backbone, "validation": "seen"}

    process = run_unidist("uml", "sweep", write(tmp_path / "sweep.yaml", settings), "search={trace: 10, ratio: 0.1}")

    assert process.returncode == 0, process.stderr
    assert process.stdout.split()[0] == "validation"
    findings = json.loads((tmp_path / "out/sweep.json").read_text())
    assert findings["trials"] == {"finished": 17, "stopped": 0, "collapsed": 0}
    assert findings["methods"][findings["winner"]]["validation"]["accuracy"]["value"] == 1

    page = open_page(tmp_path / "out/report.html")
    assert (findings["verdict"] in page.locator("#summary").inner_text(), page.locator("#trials tbody tr").count()) == (
        True,
        17,
    )
    matrix = [100 * own for row in findings["bias"]["Euclidean"].values() for own in row.values()]
    assert [float(own) for own in page.locator(".matrix").first.locator("td").all_inner_texts()] == pytest.approx(
        matrix, abs=0.06
    )
