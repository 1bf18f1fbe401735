# The independent references that the end-to-end tests and the benchmarks compare Baton with.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu_mkl*
  - transformers=5
  - tokenizers
  - safetensors
  - numpy
  - datasets
  - pyyaml
  - pytest
  - pytest-xdist
