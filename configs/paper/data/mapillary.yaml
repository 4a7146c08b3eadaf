datasets:
  mapillary:
    train: {annotations: mapillary/annotations/training.json, images: mapillary/training/images}
    val: {annotations: mapillary/annotations/validation.json, images: mapillary/validation/images}
    protocol: coco
