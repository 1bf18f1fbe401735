# The adapter needs no CUDA, so that a CPU build can test it. Only tests and the CUDA build ask for it.
baton_library(baton_gpu_adapter TORCH SOURCES attention.cpp call.cpp gpu_kernels.cpp PUBLIC baton_kernels)
set_target_properties(baton_gpu_adapter PROPERTIES EXCLUDE_FROM_ALL ON)

if(NOT BATON_CUDA)
  return()
endif()

# As on the CPU, each operation rounds by itself and denormal numbers are zero.
add_library(baton_cuda_launch STATIC device/launch.cu)
target_include_directories(baton_cuda_launch PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_options(baton_cuda_launch PRIVATE --expt-relaxed-constexpr --fmad=false --ftz=true)
set_target_properties(baton_cuda_launch PROPERTIES UNITY_BUILD OFF CUDA_RUNTIME_LIBRARY Shared)

baton_library(baton_cuda_kernels TORCH
  SOURCES cublas.cpp cuda_kernels.cpp
  PUBLIC baton_kernels
  PRIVATE baton_gpu_adapter baton_cuda_launch CUDA::cublasLt CUDA::cudart)
