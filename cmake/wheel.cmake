# What the wheel's package holds: bin/baton, and in lib/ every library that neither PyTorch, Open MPI nor glibc brings.

# The headers of the oldest Linux that the wheel supports lack these. There the calls fail, which Baton allows for.
target_compile_definitions(baton_job PRIVATE SYS_pidfd_send_signal=424 SYS_pidfd_open=434)

# An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, so a cluster's modules cannot replace these libraries.
set_target_properties(baton PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
target_link_options(baton PRIVATE LINKER:--disable-new-dtags)

# A process has room for one OpenMP runtime, and PyTorch has its own. Its CUDA libraries match each other.
set(from_pip "^lib(torch|c10|gomp|cuda|cublas|nccl|nv|mpi)")
set(from_glibc "^(ld-linux|lib(c|m|mvec|dl|pthread|rt|resolv|util)\\.so)")
# The libraries are looked up along the built binary's RPATH, from which CMake leaves out the compiler's own folders.
cmake_path(SET toolchain_libraries NORMALIZE "${CMAKE_CXX_COMPILER}/../../lib")
set_target_properties(baton PROPERTIES BUILD_RPATH ${toolchain_libraries})
if(POLICY CMP0207)
  install(CODE "cmake_policy(SET CMP0207 NEW)") # Without it, each RPATH of the form $ORIGIN/. draws a warning.
endif()
install(TARGETS baton RUNTIME_DEPENDENCY_SET libraries RUNTIME DESTINATION bin)
install(RUNTIME_DEPENDENCY_SET libraries PRE_EXCLUDE_REGEXES ${from_pip} ${from_glibc} LIBRARY DESTINATION lib)
install(TARGETS baton_tables LIBRARY DESTINATION lib) # Its Arrow comes from pyarrow.
install(FILES ${TORCH_INSTALL_PREFIX}/version.py DESTINATION . RENAME torch_version.py)
