# As environment.yml, for NVIDIA GPUs:  make setup ENVIRONMENT=cluster/environment-cuda.yml
# On a machine without a GPU, put CONDA_OVERRIDE_CUDA=12.9 before that. This file has not been installed or run.
name: unidist
channels:
  - conda-forge
dependencies:
  - python 3.12.*
  - pip
  - detectron2 0.6.* cuda*
  - pytorch 2.10.* cuda129*
  - torchvision 0.25.*
  - cuda-version 12.9.*
  - numpy 2.5.*
  - pillow 12.*
  - protobuf 6.33.*
  - setuptools 81.*
  - minio-server 2025.1.20.*
