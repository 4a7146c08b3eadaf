# The three training sets of most of the paper's experiments, laid out as UniDet's authors have them.
# Objects365 is its version 1; version 2 has other classes.
duplicates: warn  # The official splits stay as they are.
datasets:
  coco:
    train: {annotations: coco/annotations/instances_train2017.json, images: coco/train2017}
    val: {annotations: coco/annotations/instances_val2017.json, images: coco/val2017}
  objects365:
    train: {annotations: objects365/annotations/objects365_train.json, images: objects365/train}
    val: {annotations: objects365/annotations/objects365_val.json, images: objects365/val}
    protocol: coco  # Named, so that crowded images keep its cap on detections.
    class_aware: true
  oid:
    train: {annotations: oid/annotations/challenge-2019-train-detection-bbox.csv, images: oid/images}
    val: {annotations: oid/annotations/challenge-2019-validation-detection-bbox.csv, images: oid/images}
    hierarchy: oid/annotations/challenge-2019-label500-hierarchy.json
    class_aware: true
