"""The `mean` rule's costs at the paper's scale, on generated logits, and the bytes that it stores.

The detector is not run. Its output is drawn as what `GatherLogits` keeps: several boxes on each object,
on which the members of the object's class agree, and twice as many that one member mistakes for its class.
"""

import time
from itertools import combinations

import numpy as np
import pyarrow as pa

from benchmarks.planted import World, draw_objects, label_ids, near, random_boxes
from unidist.data.labels import Label
from unidist.data.table import Annotations, Boxes, Images
from unidist.labelspace.costs.map_cost import MapCost
from unidist.labelspace.costs.merged import MeanDetector
from unidist.labelspace.costs.scorer import MergeScorer
from unidist.labelspace.solve.learn import learn_label_space
from unidist.labelspace.solve.search import candidates, search
from unidist.parallel import map_in_threads
from unidist.scoring.truth import index_truth
from unidist.storage import locate

BOXES_PER_OBJECT = 10
STAGES = 3
PROPOSALS = 1000


def truth_of(objects, kinds, labels, count):
    rows = np.flatnonzero(np.isin(objects.kind, kinds))
    boxes = Boxes(
        image=objects.image[rows],
        label=label_ids(kinds, objects.kind[rows]) - 1,
        xywh=objects.xywh[rows],
        crowd=np.zeros(len(rows), bool),
        ignore=np.zeros(len(rows), bool),
        id=pa.nulls(len(rows)),
        mask=pa.nulls(len(rows)),
        area=np.full(len(rows), np.nan),
    )
    images = Images.of(pa.array(range(count)), pa.nulls(count), np.zeros((count, 2)))
    return index_truth(Annotations(locate("."), labels, images, boxes))


def component_arrays(objects, kind, members, images, random):
    """Draw the boxes and logits that are kept for one kind, which `members` data sets label."""
    rows = np.repeat(np.flatnonzero(objects.kind == kind), BOXES_PER_OBJECT)
    mistakes = 2 * len(rows)
    agreed = random.normal(0, 1.5, (len(rows), 1, 1)) + random.normal(0, 0.5, (len(rows), STAGES, members))
    logits = np.vstack([agreed, random.normal(-3, 0.7, (mistakes, STAGES, members))])
    image = np.r_[objects.image[rows], random.integers(images, size=mistakes)]
    xywh = np.vstack([near(objects.xywh[rows], 0.04, random), random_boxes(mistakes, random)])
    order = np.argsort(image, kind="stable")
    return {"image": image[order].astype("i"), "xywh": xywh[order].astype("f"), "logits": logits[order].astype("f")}


def time_mean_rule(world: World) -> None:
    random = np.random.default_rng(1)
    labels = [Label(name, str(k + 1), str(k + 1)) for name, kinds in world.kinds.items() for k in range(len(kinds))]
    kind_of = np.concatenate(list(world.kinds.values()))
    groups = (tuple(np.flatnonzero(kind_of == kind).tolist()) for kind in np.unique(kind_of))
    components = sorted(group for group in groups if len(group) > 1)
    truths, detectors = {}, {}
    stored = boxes = 0
    for dataset, images in world.images.items():
        objects = draw_objects(world, dataset, random)
        arrays = {}
        dataset_labels = tuple(label for label in labels if label.dataset == dataset)
        truths[dataset] = truth_of(objects, world.kinds[dataset], dataset_labels, images)
        for number, members in enumerate(components):
            if kind_of[members[0]] in world.kinds[dataset]:
                drawn = component_arrays(objects, kind_of[members[0]], len(members), images, random)
                arrays |= {f"{number}/{name}": array for name, array in drawn.items()}
                boxes += len(drawn["image"])
        stored += sum(array.nbytes for array in arrays.values())
        detectors[dataset] = MeanDetector.of([arrays], components, 0.05)

    scorer = MergeScorer(labels, truths, detectors)
    pairs = [pair for members in components for pair in combinations(members, 2)]
    MapCost(scorer, map_in_threads)(pairs[:1])  # compiles
    start = time.perf_counter()
    tried = search(labels, pairs, MapCost(scorer, map_in_threads), 2000)
    seconds = time.perf_counter() - start
    images = sum(world.images.values())
    classes = learn_label_space(labels, candidates(tried, 0.2), 0.1, "none").classes
    found = {frozenset((member.dataset, int(member.id)) for member in unified.members) for unified in classes}
    print(f"{len(tried.costs)} groups costed in {seconds:.1f} s; {len(found & world.classes)} planted classes found")
    print(f"stored: {stored / 1e6:.0f} MB; for each image {boxes / images:.0f} boxes and {stored / images:.0f} bytes")
    print(f"all logits would be {PROPOSALS * STAGES * len(labels) * 4 / 1e6:.1f} MB for each image")
