# rattler-build build --recipe cmake/conda --channel conda-forge
context:
  version: "0.1.0"

package:
  name: baton-train
  version: ${{ version }}

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    - cmake -S . -B conda-build -G Ninja ${CMAKE_ARGS} -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="${PREFIX}" -DCMAKE_PREFIX_PATH="${PREFIX}"
    - cmake --build conda-build --parallel "${CPU_COUNT}"
    - cmake --install conda-build

requirements:
  build:
    - gxx_linux-64 14.*
    - cmake >=3.25
    - ninja
    - pkg-config
  host:
    - libtorch 2.14.1.* cpu_mkl*
    - openmpi 5.0.*
    - onednn 3.13.* omp*
    - libhwy 1.4.*
    - nlohmann_json 3.12.*
    - cxxopts 3.2.*
    - fmt 12.1.*
    - yaml-cpp 0.8.*
    - libiconv 1.18.*
    - pcre2 10.47.*
    - libutf8proc 2.11.*
    - libarchive 3.8.*
    - zlib 1.3.*
    - zstd 1.5.*
    - simdjson 4.6.*
    - libcurl 8.*
    - libparquet 25.0.*
    - libedit 3.1.*
    - xxhash 0.8.*
  # The shared libraries come from the host packages' own exports. These are what find_package(Baton) also needs.
  run:
    - libtorch 2.14.1.* cpu_mkl*
    - onednn 3.13.* omp*
    - libhwy 1.4.*
    - nlohmann_json 3.12.*
    - cxxopts 3.2.*
    - zlib 1.3.*
    - zstd 1.5.*
    - pkg-config

tests:
  - package_contents:
      bin: [baton]
      include: [baton/baton.h]
      files: [lib/cmake/Baton/BatonConfig.cmake, share/baton/config.schema.json]
  - script:
      - baton selftest
      - baton init
      - baton config.json --set train_steps=2 --set eval_steps=1

about:
  summary: Pipeline-parallel training of GPT-style models
  license: Apache-2.0
  license_file: LICENSE
