# The tools that fetch PyTorch and pack the wheel.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - python-build
  - hatchling
