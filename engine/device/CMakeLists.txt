# Tensors on their way: between host and device, and between ranks.
baton_library(baton_device TORCH
  SOURCES copies.cpp readback.cpp ../comm/mpi_transport.cpp
  PUBLIC baton_engine_core baton_kernels)
