import itertools
import json
import math
import signal
import subprocess
import sys

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage

from tests import oracles
from tests.support import run_unidist, write
from unidist.data.labels import Label
from unidist.labelspace.formats.tables import CostTable, labels_bytes, merge_costs_bytes, read_labels, read_merge_costs
from unidist.labelspace.graph import connected_sets
from unidist.labelspace.solve.learn import learn_label_space
from unidist.labelspace.solve.linkage import linkage_groups
from unidist.labelspace.solve.solver import choose_groups
from unidist.labelspace.space import label_space_bytes, name_classes, read_label_space
from unidist.storage import locate

LABELS = [Label(dataset, str(index), f"{dataset}{index}") for dataset in "abcd" for index in range(2)]
GROUPS = [
    group
    for size in (2, 3, 4)
    for group in itertools.combinations(range(8), size)
    if len({LABELS[member].dataset for member in group}) == size
]


@pytest.mark.parametrize("weighting", ["none", "size"])
@pytest.mark.parametrize("seed", range(25))
def test_the_solver_equals_brute_force(seed, weighting):
    random = np.random.default_rng(seed)
    # Every second case is decided by differences of 1e-8.
    costs = {
        group: random.normal(0.05, 0.1) if seed % 2 else random.integers(5) * 1e-8
        for group in GROUPS
        if random.random() < 0.4
    }

    def objective(groups):
        return math.fsum(costs[g] * (len(g) if weighting == "size" else 1) - 0.1 * (len(g) - 1) for g in groups)

    space = learn_label_space(LABELS, CostTable(costs), 0.1, weighting)
    chosen = [tuple(LABELS.index(member) for member in unified.members) for unified in space.classes]
    best = min(map(objective, oracles.partitions(set(range(8)), costs)))
    assert sorted(itertools.chain(*chosen)) == list(range(8))
    assert space.objective == pytest.approx(best, abs=1e-10)
    assert objective(group for group in chosen if len(group) > 1) == pytest.approx(best, abs=1e-10)


@pytest.mark.parametrize("seed", range(25))
def test_clear_favourites_are_chosen_as_brute_force_would(seed):
    # Such programs are mostly settled without CP-SAT.
    random = np.random.default_rng(seed)
    votes = np.where(np.arange(8)[:, None] % 2 == np.arange(8) % 2, 1, -1) + random.normal(0, 0.8, (8, 8))
    terms = {group: -sum(votes[pair] for pair in itertools.combinations(group, 2)) for group in GROUPS}
    best = min(oracles.partitions(set(range(8)), terms), key=lambda groups: sum(map(terms.get, groups)))
    assert choose_groups(terms) == (sorted(best), True)


@pytest.mark.parametrize("seed", range(10))
def test_linkage_forms_the_groups_that_scipy_does(seed):
    labels = [Label(str(number), "1") for number in range(9)]
    pairs = list(itertools.combinations(range(9), 2))
    costs = np.random.default_rng(seed).random(len(pairs))
    clusters = [(label,) for label in range(9)]
    for one, other, *_ in linkage(costs, "average").astype(int):
        clusters.append(tuple(sorted(clusters[one] + clusters[other])))
    assert linkage_groups(labels, dict(zip(pairs, costs, strict=True)), ()) == clusters[9:]


@pytest.fixture(scope="module")
def hard_program(tmp_path_factory):
    """A folder with three sets of 100 labels and many triples of nearly equal cost, which no solver settles soon."""
    folder, random = tmp_path_factory.mktemp("hard"), np.random.default_rng(0)
    labels = [Label(dataset, str(index), f"{dataset}{index}") for dataset in "abc" for index in range(100)]
    triples = random.integers(100, size=(4000, 3)) + np.array([0, 100, 200])
    table = CostTable({tuple(triple): random.uniform(0, 0.05) for triple in triples.tolist()})
    write(folder / "labels.csv", labels_bytes(labels))
    write(folder / "merge_costs.csv", merge_costs_bytes(table, labels, {}))
    return folder


def test_at_its_time_limit_the_solver_gives_what_it_has_and_says_so(cli, hard_program, tmp_path):
    outcome = cli("solve", hard_program, "--output", tmp_path, "--time-limit", 0.5)
    space = read_label_space(locate(tmp_path / "label_space.json"))
    assert ("stopped at its time limit" in outcome.err, space.exhaustive) == (True, False)
    assert (len(space.labels), len(space.classes) < 130) == (300, True)


def test_the_solver_shows_progress_and_hears_ctrl_c(hard_program, tmp_path):
    program = "from unidist import cli, console; console.SECONDS_BETWEEN_LINES = 0; cli.main()"
    command = [sys.executable, "-c", program, "solve", hard_program, "--output", tmp_path, "--time-limit", "3600"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=_hear_ctrl_c) as process:
        try:
            assert "Choosing merges" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(120) == 130
        finally:
            process.kill()
    assert not (tmp_path / "label_space.json").exists()


def _hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell starts background jobs with it ignored.


def test_ties_are_broken_the_same_way_in_any_order():
    orders = (np.random.default_rng(seed).permutation(len(GROUPS)) for seed in range(5))
    tables = (CostTable({GROUPS[index]: 0.0 for index in order}) for order in orders)
    assert len({learn_label_space(LABELS, table, 0.1, "none") for table in tables}) == 1


def test_links_that_share_a_label_are_joined_and_unlinked_labels_are_left_out():
    assert connected_sets([(9, 4), (1, 7, 3), (6,), (12, 4), (3, 1)]) == [(1, 3, 7), (4, 9, 12), (6,)]
    assert connected_sets([]) == []


def test_classes_get_distinct_names():
    names = [
        ("a", "nut"),
        ("b", "hazelnut"),
        ("c", "nut"),
        ("a", "bat"),
        ("b", "Bat"),
        ("a", "x"),
        ("b", "y"),
        ("c", "Y"),
    ]
    labels = [Label(dataset, str(index), name) for index, (dataset, name) in enumerate(names)]
    classes = name_classes([(0, 1), (2,), (3,), (4,), (5, 6, 7)], labels)
    assert [unified.name for unified in classes] == ["hazelnut", "nut", "bat", "b:Bat", "y"]


def test_awkward_ids_and_names_survive_the_files(tmp_path):
    labels = [Label("a", "/m/1;x:%3B", 'say "hi", é'), Label("b", "007", "two\nlines"), Label("c", "7", "seven")]
    table = CostTable({(0, 1): 0.1 + 0.2, (0, 1, 2): -1e-9}, exhaustive=False)
    read = read_labels(locate(write(tmp_path / "labels.csv", labels_bytes(labels))))
    assert [vars(label) for label in read] == [vars(label) for label in labels]
    assert read_merge_costs(locate(write(tmp_path / "costs.csv", merge_costs_bytes(table, labels, {}))), read) == table
    space = learn_label_space(labels, table, 0.1, "none")
    assert not space.exhaustive
    assert read_label_space(locate(write(tmp_path / "space.json", label_space_bytes(space)))) == space


def test_solve_reads_tables_saved_by_a_spreadsheet(cli, tmp_path):
    write(tmp_path / "labels.csv", "\ufeffMy labels;;\r\nDataset;ID;Name\r\na;1;cat\r\n;;\r\nb;1;kitty\r\n")
    write(tmp_path / "merge_costs.csv", 'members;cost\r\n"a:1;b:1";2,5E-02\r\n'.encode("utf-16"))
    assert cli("solve", tmp_path, "--output", tmp_path / "out").code == 0
    assert json.loads((tmp_path / "out/label_space.json").read_text()) == {
        "format": 2,
        "objective": pytest.approx(0.025 - 0.1),
        "exhaustive": True,
        "classes": [
            {
                "name": "cat",
                "members": [{"dataset": "a", "id": 1, "name": "cat"}, {"dataset": "b", "id": 1, "name": "kitty"}],
            }
        ],
    }


def test_solve_does_not_pay_for_importing_scipy(tmp_path):
    write(tmp_path / "labels.csv", "dataset,id,name\na,1,cat\na,2,dog\nb,1,kitty\n")
    write(tmp_path / "merge_costs.csv", "members,cost\na:1;b:1,0.01\na:2;b:1,0.02\n")
    solved = run_unidist("solve", tmp_path, "--output", tmp_path / "out", blocked=("scipy",))
    assert (solved.returncode, "a:cat, b:kitty" in solved.stdout) == (0, True), solved.stderr


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a:1;b:9,0", "line 2: 'b:9' is not in labels.csv"),
        ("a:1;a:2,0", "line 2: a group needs two or more labels, each from another data set"),
        ("a:1;b:1,nan", "line 2: the cost should be a number"),
        ("a:1;b:1,0,5", "line 2: the row has more cells than the header"),
        ("a:1;b:1,0\nb:1;a:1,1", "line 3: an earlier line gives this group another cost"),
    ],
)
def test_solve_refuses_a_bad_row(cli, tmp_path, rows, message):
    write(tmp_path / "labels.csv", "dataset,id,name\na,1,x\na,2,y\nb,1,z\n")
    write(tmp_path / "merge_costs.csv", f"members,cost\n{rows}\n")
    outcome = cli("solve", tmp_path, "--output", tmp_path)
    assert (outcome.code, f"merge_costs.csv, {message}" in outcome.err) == (2, True), outcome.err


def test_the_papers_701_classes(cli, real_data, tmp_path):
    folder = real_data / "rvc-merge-costs"
    assert cli("solve", folder, "--output", tmp_path, "--lambda", 0.5, "--weighting", "size").code == 0
    solved = json.loads((tmp_path / "label_space.json").read_text())
    assert solved["objective"] == pytest.approx(-142.86466, abs=1e-5)

    labels, theirs = read_labels(locate(folder / "labels.csv")), {}
    for dataset, classes in json.loads((real_data / "label-spaces/unidet/learned_mAP.json").read_text())[
        "label_map"
    ].items():
        ids = sorted(int(label.id) for label in labels if label.dataset == dataset)
        for label_id, unified in zip(ids, classes, strict=True):
            theirs.setdefault(unified, set()).add((dataset, label_id))
    ours = {
        frozenset((member["dataset"], member["id"]) for member in unified["members"]) for unified in solved["classes"]
    }
    assert len(ours) == len({unified["name"] for unified in solved["classes"]}) == 701
    assert ours == set(map(frozenset, theirs.values()))
