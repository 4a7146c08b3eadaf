"""A perfect detector scores 1, however its tool writes ids and boxes."""

import json

import numpy as np
import pytest

from tests.support import class_members, coco, write

NAMES, IDS = ["cat", "dog", "fox"], [1, 5, 9]
STEMS = ["0003", "0001", "0002", "0004"]  # of the images 1 to 4
TRUTH = [(image, kind, (10 + 40 * kind + image, 50 - 5 * image, 20, 30)) for image in range(1, 5) for kind in range(2)]

IMAGES = {
    "id": lambda image: image,
    "from 0": lambda image: image - 1,
    "stem": lambda image: STEMS[image - 1],
    "stem as a number": lambda image: int(STEMS[image - 1]),
    "path": lambda image: f"C:\\val\\{STEMS[image - 1]}.JPG",
}
CATEGORIES = {
    "id": IDS.__getitem__,
    "from 0": lambda kind: kind,
    "from 1": lambda kind: kind + 1,
    "name": NAMES.__getitem__,
}
FORMS = {
    "xywh": lambda x, y, w, h: [x, y, w, h],
    "xyxy": lambda x, y, w, h: [x, y, x + w, y + h],
    "centres": lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
    "fractions": lambda *box: [side / 100 for side in box],
    "tensorflow": lambda x, y, w, h: [y / 100, x / 100, (y + h) / 100, (x + w) / 100],
}


def truth_content(names=NAMES):
    content = coco(names, [(image, IDS[kind], box) for image, kind, box in TRUTH], images=4)
    for records, key, values in (("categories", "id", IDS), ("images", "file_name", [f"{stem}.jpg" for stem in STEMS])):
        for record, value in zip(content[records], values, strict=True):
            record[key] = value
    return content


def results(image="id", category="id", form="xywh"):
    return [
        {
            "image_id": IMAGES[image](number),
            "category_id": CATEGORIES[category](kind),
            "bbox": FORMS[form](*box),
            "score": 0.9,
        }
        for number, kind, box in TRUTH
    ]


@pytest.fixture
def score(cli, tmp_path):
    truth = write(tmp_path / "truth.json", truth_content())
    return lambda found, *flags: cli(
        "score", truth, found if hasattr(found, "name") else write(tmp_path / "r.json", found), "--json", *flags
    )


@pytest.mark.parametrize(
    "how",
    [
        *({"image": image} for image in IMAGES),
        *({"category": category} for category in list(CATEGORIES)[1:]),
        *({"form": form} for form in list(FORMS)[1:]),
        {"image": "stem", "category": "from 0", "form": "tensorflow"},
    ],
    ids=str,
)
def test_a_result_file_is_read_as_it_was_meant(score, how):
    outcome = score(results(**how))
    assert json.loads(outcome.out)["AP"] == pytest.approx(1), outcome.err
    is_guess = "form" in how or any(value.startswith(("from", "stem as")) for value in how.values())
    assert ("are read so" in outcome.err) == is_guess


def test_a_whole_coco_file_goes_by_its_own_names(score):
    whole = coco(NAMES[::-1], [(5 - image, 3 - kind, box) for image, kind, box in TRUTH], images=4)
    for image in whole["images"]:
        image["file_name"] = f"val/{STEMS[4 - image['id']]}.jpg"
    assert "missing required field `score`" in score(whole).err
    whole["annotations"] = [box | {"score": 0.5} for box in whole["annotations"]]
    assert json.loads(score(whole).out)["AP"] == pytest.approx(1)


def test_yolos_text_files_need_their_confidence(score, tmp_path):
    for ending, expected in ((" 0.9", '"AP": 1.0'), ("", "add save_conf")):
        for image, stem in enumerate(STEMS, start=1):
            rows = [(kind, *np.divide(FORMS["centres"](*box), 100)) for number, kind, box in TRUTH if number == image]
            write(tmp_path / f"exp/labels/{stem}.txt", "".join(" ".join(map(str, row)) + f"{ending}\n" for row in rows))
        outcome = score(tmp_path / "exp")
        assert expected in outcome.out + outcome.err


def test_what_the_truth_cannot_tell_is_asked_for(score):
    for how, flag, value in (({"category": "from 0"}, "--ids", "from-0"), ({"form": "tensorflow"}, "--boxes", "yxyx")):
        one = results(**how)[:1]
        assert (score(one).code, flag in score(one).err) == (2, True)
        assert json.loads(score(one, flag, value).out)["classes"]["cat"]["AP"] > 0.2


def test_a_detectors_own_file_tells_how_to_read_its_others_and_solve_keeps_the_rules(cli, tmp_path):
    datasets = {}
    for name, names in (("a", NAMES), ("b", ["kitty", "hound", "vixen"])):
        files = {"a": results(category="from 1", form="xyxy"), "b": results(image="stem", category="from 0")}
        paths = {head: str(write(tmp_path / f"{head}_on_{name}.json", found)) for head, found in files.items()}
        datasets[name] = {
            "val": {"annotations": str(write(tmp_path / f"{name}.json", truth_content(names)))},
            "predictions": paths,
        }
    config = write(tmp_path / "c.yaml", {"datasets": datasets, "unify": {"forbid": [["a:dog", "b:hound"]]}})
    assert cli("unify", config).code == cli("solve", tmp_path / "runs/c", "--output", tmp_path / "again").code == 0
    for folder in ("runs/c", "again"):
        assert [members for members in class_members(tmp_path / folder / "label_space.json") if len(members) > 1] == [
            {"a:cat", "b:kitty"}
        ]
