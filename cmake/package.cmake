# What `cmake --install` and CPack put out.

# As in a conda environment, on any distribution. As a PATH, a packager's "lib" would be made absolute.
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries go")
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Baton)
set(data_dir ${CMAKE_INSTALL_DATADIR}/baton)

# Appends to the list `parts` this target and all of Baton's own that it links.
function(baton_collect target)
  if(target IN_LIST parts OR NOT TARGET ${target})
    return()
  endif()
  get_target_property(imported ${target} IMPORTED)
  if(imported)
    return()
  endif()
  list(APPEND parts ${target})
  get_property(links TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM links REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1")
  foreach(link IN LISTS links)
    baton_collect(${link})
  endforeach()
  set(parts ${parts} PARENT_SCOPE)
endfunction()

set(parts "")
baton_collect(baton_api)
install(TARGETS ${parts} EXPORT Baton
        ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/baton INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT Baton NAMESPACE baton:: FILE BatonTargets.cmake DESTINATION ${package_dir})

configure_package_config_file(cmake/BatonConfig.cmake.in BatonConfig.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(BatonConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/BatonConfig.cmake ${PROJECT_BINARY_DIR}/BatonConfigVersion.cmake
              cmake/dependencies.cmake cmake/cuda.cmake
        DESTINATION ${package_dir})

# The command looks for LibTorch and MPI beside it, and then where they were when it was built.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET baton APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
set_property(TARGET baton PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS baton)

if(TARGET baton_tables)
  set_property(TARGET baton APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}/baton")
  target_link_directories(baton_data INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_LIBDIR}/baton>)
  set_target_properties(baton_tables PROPERTIES INSTALL_RPATH "$ORIGIN/.." INSTALL_RPATH_USE_LINK_PATH ON
                                                BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS baton_tables LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/baton)
endif()

add_executable(baton_schema)
baton_configure(baton_schema SOURCES configs/print_schema.cpp PRIVATE baton_configs)
add_custom_command(TARGET baton_schema POST_BUILD COMMAND baton_schema > ${PROJECT_BINARY_DIR}/config.schema.json
                   BYPRODUCTS config.schema.json VERBATIM)
add_dependencies(baton baton_schema) # So that whoever has built the command can install.

include(cmake/environment.cmake)
baton_write_environment(${PROJECT_BINARY_DIR}/environment.yml)
install(FILES ${PROJECT_BINARY_DIR}/config.schema.json ${PROJECT_BINARY_DIR}/environment.yml DESTINATION ${data_dir})
install(DIRECTORY configs/presets examples DESTINATION ${data_dir} USE_SOURCE_PERMISSIONS)
install(FILES LICENSE README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/baton)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/baton)

if(PROJECT_IS_TOP_LEVEL)
  string(TOLOWER "baton-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}" CPACK_PACKAGE_FILE_NAME)
  if(BATON_CUDA)
    string(APPEND CPACK_PACKAGE_FILE_NAME -cuda${CUDAToolkit_VERSION_MAJOR})
  endif()
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_CHECKSUM SHA256)
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  include(CPack)
endif()
