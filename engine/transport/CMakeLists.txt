# Tensors on their way between ranks.
baton_library(baton_transport TORCH
  SOURCES device_mesh.cpp mpi_transport.cpp stream_transport.cpp transfer_watchdog.cpp
  PUBLIC baton_device baton_plan)
