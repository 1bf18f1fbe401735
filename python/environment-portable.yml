# What the wheel's build changes in environment.yml, so that it runs wherever PyTorch's wheel does.
channels:
  - conda-forge
dependencies:
  - sysroot_linux-64=2.28
  - libarchive=3.8=lgpl*
  # These builds do without ICU, which would add 13 MiB for cookies and XML encodings that Baton has no use for.
  - libcurl=8.21.0=hcf29cc6_1
  - libxml2-16=2.15.4=hbdfff7e_1
