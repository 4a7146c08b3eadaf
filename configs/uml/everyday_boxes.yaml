# The boxes of the classes that four sets of everyday photos share: samples of COCO, Pascal VOC, Open Images' vehicles
# and HomeObjects-3K. VOC's photos came from keyword searches on Flickr, so they stand in for web images:
#   unidist unify everyday.yaml     # a config with these four, as coco, voc, vehicles and home
#   unidist uml experiments configs/uml/everyday_boxes.yaml examples.run=runs/everyday
output: ../../runs/everyday_boxes
examples: {run: ../../runs/everyday}
features: {backbone: auto}
web: {domain: voc}
search: {methods: all}
experiments: {sizes: 10, matrix_size: 10, seeds: 5}
