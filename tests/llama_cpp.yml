# llama.cpp, which runs the GGUF files that Baton writes. Its MKL is newer than that of environment.yml's PyTorch.
channels:
  - conda-forge
dependencies:
  - llama.cpp=9222=cpu*
