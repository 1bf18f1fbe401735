# What replaces CUDA 13 in environment-cuda.yml where the driver is older than 580.
channels:
  - conda-forge
dependencies:
  - libtorch=2.10.0=cuda129_mkl*
  - cuda-version=12.9
