# As environment.yml, for NVIDIA GPUs:  make setup ENVIRONMENT=cluster/environment-cuda.yml
# On a machine without a GPU, put CONDA_OVERRIDE_CUDA=12.9 before that.
name: unidist
channels:
  - conda-forge
dependencies:
  - python 3.12.*
  - pip
  - detectron2 0.6.* cuda129*
  - pytorch 2.10.* cuda129*
  - torchvision 0.25.* cuda129*
  - cuda-version 12.9.*
  - numpy 2.5.*
  - pillow 12.*
  - protobuf 6.33.*
  - setuptools 81.*
  - minio-server 2025.1.20.*
