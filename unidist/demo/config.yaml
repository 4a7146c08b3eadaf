output: ..
datasets:
  orchard:  # COCO
    train: {annotations: orchard/train.json, images: orchard/images}
    val: {annotations: orchard/val.json, images: orchard/images}
  market:  # YOLO
    train: {annotations: market/labels/train}
    val: {annotations: market/labels/val}
  shed:  # Pascal VOC
    train: {annotations: shed/ImageSets/Main/train.txt}
    val: {annotations: shed/ImageSets/Main/val.txt}
train: {preset: tiny, workers: 2, gpu: false, steps: 800, unified_steps: 300, checkpoint_seconds: 20}
unify: {cost: map, actors: 2}  # The paper's method, which needs no download.
