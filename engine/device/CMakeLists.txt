# What Baton asks of a device, and tensors on their way between it and the host.
baton_library(baton_device TORCH
  SOURCES accelerator.cpp copies.cpp memory.cpp readback.cpp slow_paths.cpp
  PUBLIC baton_engine_core baton_kernels baton_process_group)

if(BATON_CUDA)
  target_sources(baton_device PRIVATE cuda/cuda_accelerator.cpp cuda/nccl_link.cpp)
  target_link_libraries(baton_device PRIVATE baton_cuda_kernels baton_nccl CUDA::cudart)
else()
  target_sources(baton_device PRIVATE cpu_only.cpp)
endif()
set_target_properties(baton_device PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
