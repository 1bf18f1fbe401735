# The arithmetic works on raw memory; only cpu_kernels.cpp knows LibTorch.
baton_library(baton_cpu_routines
  SOURCES onednn.cpp parallel.cpp routines.cpp
  PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)

baton_library(baton_cpu_kernels TORCH SOURCES cpu_kernels.cpp PUBLIC baton_kernels PRIVATE baton_cpu_routines)
set_target_properties(baton_cpu_routines PROPERTIES UNITY_BUILD OFF) # Highway includes routines.cpp repeatedly.
target_compile_options(baton_cpu_routines PRIVATE $<$<CONFIG:Debug>:-O1>) # Unoptimized, vector code is unusably slow.
