# Office-Caltech10 as images, with amazon's shop photos standing in for web images:
#   unidist uml sweep configs/uml/office_pictures.yaml examples.pictures=FOLDER
#
# FOLDER is images/ of https://github.com/LeoGautheron/OfficeCaltechDomainAdaptation. The data are those of
# Saenko, Kulis, Fritz and Darrell, and of Griffin, Holub and Perona.
output: ../../runs/office_pictures
examples: {pictures: images}
features: {backbone: resnet18}
web: {domain: amazon}
unseen: [caltech10]
