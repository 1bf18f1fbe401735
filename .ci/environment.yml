# The linters.
channels:
  - conda-forge
dependencies:
  - clang-tools=22
  - clang-22
  - shellcheck=0.11
  - ruff
  - mypy
  - biome=2.4
