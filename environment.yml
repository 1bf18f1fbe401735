# What Baton builds and runs with. The scripts make this environment in the user's cache folder.
channels:
  - conda-forge
dependencies:
  - libtorch=2.14.1=cpu_mkl*
  - openmpi=5.0
  - onednn=3.13=omp*
  - libhwy=1.4
  - nlohmann_json=3.12
  - cxxopts=3.2
  - fmt=12.1
  - yaml-cpp=0.8
  - libiconv=1.18
  - pcre2=10.47
  - libutf8proc=2.11
  - libarchive=3.8
  - zlib=1.3
  - zstd=1.5
  - simdjson=4.6
  - libcurl=8
  - libparquet=25.0
  - libedit=3.1
  - xxhash=0.8
  - gtest=1.17
  - gxx_linux-64=14
  - cmake=4
  - ninja=1
  - ccache=4
  - pkg-config
