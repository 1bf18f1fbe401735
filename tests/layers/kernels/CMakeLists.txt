baton_test(cpu_kernels_test TORCH
  SOURCES cpu_kernels_test.cpp self_check_test.cpp
  PRIVATE baton_kernel_checks baton_cpu_kernels baton_cpu_routines hwy::hwy)
