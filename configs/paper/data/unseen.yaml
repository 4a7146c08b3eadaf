# The test sets of Table 1. docs/data.md says how each gets to COCO's format.
unseen:
  voc: {val: {annotations: voc/VOC2007/ImageSets/Main/test.txt}}
  viper: {val: {annotations: viper/annotations/val.json, images: viper}, protocol: coco}
  cityscapes: {val: {annotations: cityscapes/annotations/val.json, images: cityscapes}, protocol: coco}
  scannet: {val: {annotations: scannet/annotations/val.json, images: scannet}}
  wilddash: {val: {annotations: wilddash/annotations/val.json, images: wilddash}, protocol: coco}
  crowdhuman: {val: {annotations: crowdhuman/annotations/val.json, images: crowdhuman}, protocol: coco}
  kitti: {val: {annotations: kitti/annotations/train.json, images: kitti}}
