"""What a training is given from a config, and when that makes it another training."""

import pytest
import torch

from tests.support import coco, picture, write
from unidist.config import load_config
from unidist.labelspace.space import LabelSpace, name_classes
from unidist.pipeline.stages.check import load_data
from unidist.pipeline.stages.training import partitioned_training, unified_training
from unidist.pipeline.workspace import reading
from unidist.storage import locate

pytestmark = pytest.mark.usefixtures("without_ray")


@pytest.fixture
def trainings(tmp_path):
    """Returns the partitioned and the unified training. Of `a`'s images, the first two have a box."""

    def make(*overrides, images=2):
        for name, labels, count in (("a", ["cat", "dog"], images), ("b", ["fox"], 2)):
            content = coco(labels, [(1, 1, (10, 20, 30, 40)), (2, len(labels), (50, 50, 20, 10))], count)
            for box in content["annotations"]:
                box["segmentation"] = [[10, 20, 40, 20, 40, 60]]
            write(tmp_path / name / "boxes.json", content)
            for image in range(1, count + 1):
                picture(tmp_path / name / f"{image}.png")
        datasets = {name: {"train": {"annotations": f"{name}/boxes.json"}} for name in "ab"}
        file = write(tmp_path / "c.yaml", {"datasets": datasets, "train": {"preset": "tiny", "steps": 2}})
        config = load_config(locate(file), overrides)
        with reading(config) as workspace:
            data = load_data(workspace, config)
            space = LabelSpace(name_classes([(0,), (1,), (2,)], data.labels))
            return partitioned_training(workspace, config, data), unified_training(workspace, config, data, space, None)

    return make


def folders(trainings):
    return [training.model.stage.folder for training in trainings]


def test_backgrounds_make_another_training_only_of_data_that_have_some(trainings):
    assert folders(trainings()) == folders(trainings("train.background_share=0"))
    with_them, without = trainings(images=3), trainings("train.background_share=0", images=3)
    assert set(folders(with_them)).isdisjoint(folders(without))
    assert [each.job().sets[0].weights.tolist() for each in (*with_them, *without)] == [
        *[pytest.approx([1, 1, 2 / 3])] * 2,
        *[[1, 1, 0]] * 2,
    ]


def decisions(folder, *rows):
    header = "dataset,split,image,kind,label,suggested,score,x,y,width,height,decision"
    return "complete.decisions=" + str(write(folder / "decisions.csv", "\n".join([header, *rows])))


def test_accepted_decisions_are_learnt_in_full_by_the_unified_model(trainings, tmp_path):
    decided = trainings(
        decisions(
            tmp_path,
            "a,train,1.png,wrong-label,cat,dog,0.2,10,20,30,40,accept",
            "a,train,2.png,bad-box,dog,50 50 25 15,0.2,50,50,20,10,accept",
            "a,train,2.png,proposed-box,fox,fox,0.2,1,2,3,4,accept",
            "a,train,2.png,missing-box,cat,cat,0.2,5,6,7,8,reject",
        )
    )
    targets = decided[1].job().sets[0].targets
    boxes = targets.annotations.boxes
    assert targets.classes[boxes.label].tolist() == [1, 1, 2]
    assert boxes.xywh.tolist() == [[10, 20, 30, 40], [50, 50, 25, 15], [1, 2, 3, 4]]
    assert targets.weights(slice(None)).tolist() == [1, 1, 1]
    assert [new == old for new, old in zip(folders(decided), folders(trainings()), strict=True)] == [True, False]


def test_rejections_alone_train_nothing_again(trainings, tmp_path):
    rejected = decisions(tmp_path, "a,train,1.png,wrong-label,cat,dog,0.2,10,20,30,40,reject")
    assert folders(trainings(rejected)) == folders(trainings())


@pytest.mark.slow
def test_steps_that_see_only_backgrounds_train(trainings):
    from unidist.training.examples import ExampleLoader
    from unidist.training.loop import train

    settings = ("train.background_share=0.99", "train.sampling={a: 1000}", "train.masks=true", "train.batch=2")
    job = trainings(*settings, images=60)[0].job()
    assert not any(len(example.classes) for example in ExampleLoader(job.sets, 3, job.recipe).stream(range(1)))
    assert all(torch.isfinite(weight).all() for weight in train(job, "cpu", lambda *_: None).parameters())
