# What the wheel's build changes in environment.yml, so that it runs wherever PyTorch's wheel does.
channels:
  - conda-forge
dependencies:
  - sysroot_linux-64=2.28
  - libarchive=3.8=lgpl*
