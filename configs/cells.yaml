# Three sets of blood smears whose 9 labels are 3 classes. About 15 minutes on two cores:
#   unidist run configs/cells.yaml root=FOLDER
#
# FOLDER holds:
#   bccd/     the BCCD/ folder of https://github.com/Shenggan/BCCD_Dataset (MIT; labelled by cosmicad and akshaylamba)
#   pbc/      the 360x363 and 366x369 images, and
#   raabin/   the 575x575 images, of TXL_PBC/ in https://github.com/lugan113/TXL-PBC_Dataset (MIT; labelled
#             semi-automatically by Lu Gan and Xi Li). Keep its layout in both: data.yaml, images/, labels/.
#   bcdd/     valid/ and test/ of https://github.com/abdullah-qureshi/RBC-Detection-and-Counting-with-Detectron2 (MIT).
#             It is only scored; `unseen=` leaves it out.
output: ../runs/cells
datasets:
  bccd:
    train: {annotations: bccd/ImageSets/Main/train.txt}
    val: {annotations: bccd/ImageSets/Main/val.txt}
    test: {annotations: bccd/ImageSets/Main/test.txt}
    class_aware: true
  pbc:
    train: {annotations: pbc/labels/train}
    val: {annotations: pbc/labels/val}
    test: {annotations: pbc/labels/test}
    class_aware: true
  raabin:
    train: {annotations: raabin/labels/train}
    val: {annotations: raabin/labels/val}
    test: {annotations: raabin/labels/test}
    class_aware: true
unseen:
  bcdd:
    val: {annotations: bcdd/valid}
    test: {annotations: bcdd/test}
train: {preset: small, steps: 900, unified_steps: 600}
