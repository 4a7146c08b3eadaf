# Table 2, the learned label space: ResNet-50 and the 2x schedule. The other files here change a few lines of this.
#   unidist run configs/paper/base.yaml root=FOLDER
# None of them has been run at full size. R-50.pkl is ImageNetPretrained/MSRA/R-50.pkl of detectron2's model zoo.
extends: data/rvc.yaml
train: {preset: full, backbone: detectron2/R50, weights: R-50.pkl, schedule: 2x, background_share: 0}
unify: {cost: map}
