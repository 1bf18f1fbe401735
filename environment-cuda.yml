# What the CUDA variant adds to environment.yml. A package that both name is taken from here.
channels:
  - conda-forge
dependencies:
  - libtorch=2.10.0=cuda130_mkl*
  - cuda-version=13.0
  - nccl=2
  - libparquet=24.0
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
