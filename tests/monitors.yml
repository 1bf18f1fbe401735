# TensorBoard's reader and the Weights & Biases client. Their builds agree on protobuf only with an older Python
# than environment.yml has, and not with its PyTorch.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - tensorboard
  - wandb
