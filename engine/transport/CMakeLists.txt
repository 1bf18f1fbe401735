# Tensors on their way between ranks.
baton_library(baton_transport TORCH
  SOURCES backlog.cpp grid.cpp mpi_transport.cpp stream_transport.cpp
  PUBLIC baton_device baton_plan)
