# The CUDA variant. LibTorch has already enabled the CUDA language, with TORCH_CUDA_ARCH_LIST's architectures.
if(NOT TARGET torch_cuda)
  message(FATAL_ERROR "BATON_CUDA is on, but the LibTorch in ${TORCH_INSTALL_PREFIX} was built without CUDA. "
                      "Put a CUDA build first in CMAKE_PREFIX_PATH, or use `scripts/run --cuda`.")
endif()
find_package(CUDAToolkit 12 REQUIRED)
set(CMAKE_CUDA_ARCHITECTURES OFF) # Or CMake would add its default to LibTorch's flags.

# LibTorch loads an NCCL too, and a process has room for one. A wheel keeps its own in a package beside it.
set(beside_torch ${TORCH_INSTALL_PREFIX} ${TORCH_INSTALL_PREFIX}/../nvidia/nccl)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${beside_torch} ENV NCCL_ROOT ${CUDAToolkit_TARGET_DIR}
          PATH_SUFFIXES include REQUIRED)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
             HINTS ${beside_torch} ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib REQUIRED)
add_library(baton_nccl UNKNOWN IMPORTED)
set_target_properties(baton_nccl PROPERTIES
  IMPORTED_LOCATION ${NCCL_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${NCCL_INCLUDE_DIR})
