# Table 5: instance segmentation on six data sets, and two unseen ones. docs/data.md says how each gets to COCO's format.
extends: [base.yaml, data/mapillary.yaml]
datasets:
  objects365: null
  oid:
    train: {annotations: oid/annotations/masks_train.json}
    val: {annotations: oid/annotations/masks_val.json}
    hierarchy: oid/annotations/challenge-2019-label300-segmentable-hierarchy.json
    protocol: openimages
  cityscapes:
    train: {annotations: cityscapes/annotations/train.json, images: cityscapes}
    val: {annotations: cityscapes/annotations/val.json, images: cityscapes}
    protocol: coco
  viper:
    train: {annotations: viper/annotations/train.json, images: viper}
    val: {annotations: viper/annotations/val.json, images: viper}
    protocol: coco
  scannet:
    train: {annotations: scannet/annotations/train.json, images: scannet}
    val: {annotations: scannet/annotations/val.json, images: scannet}
unseen:
  kitti: {val: {annotations: kitti/annotations/train.json, images: kitti}}
  wilddash: {val: {annotations: wilddash/annotations/val.json, images: wilddash}, protocol: coco}
train: {masks: true}
unify: {masks: true}
