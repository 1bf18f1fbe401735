# The module that reads Parquet and Arrow files, which Baton opens when it meets the first one. Without Arrow C++
# there is no module, and such a file is refused with a message that says so.

set(BATON_PYARROW "" CACHE PATH "The folder of a pyarrow package, to take Arrow C++ from it")
option(BATON_TABLES "Read Parquet and Arrow files, if Arrow C++ is found" ON)
if(NOT BATON_TABLES)
  return()
endif()

if(BATON_PYARROW)
  file(GLOB pyarrow_libraries ${BATON_PYARROW}/libarrow.so.* ${BATON_PYARROW}/libparquet.so.*)
  add_library(PkgConfig::parquet INTERFACE IMPORTED)
  target_include_directories(PkgConfig::parquet INTERFACE ${BATON_PYARROW}/include)
  target_link_libraries(PkgConfig::parquet INTERFACE ${pyarrow_libraries})
else()
  pkg_check_modules(parquet IMPORTED_TARGET parquet>=24)
  if(NOT parquet_FOUND)
    message(STATUS "Without Arrow C++ and its libparquet, this Baton will not read Parquet or Arrow files.")
    return()
  endif()
endif()

add_library(baton_tables MODULE)
baton_configure(baton_tables
  SOURCES data/formats/arrow/row_writer.cpp data/formats/arrow/table_module.cpp PRIVATE PkgConfig::parquet)
set(tables_dir ${PROJECT_BINARY_DIR}/lib)
set_target_properties(baton_tables PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<1:${tables_dir}> CXX_VISIBILITY_PRESET hidden)
add_dependencies(baton_data baton_tables)

# CMake puts a link directory on the run path of each program that links baton_data, and dlopen searches there.
target_link_directories(baton_data INTERFACE $<BUILD_INTERFACE:${tables_dir}>)
# A copy of the command in a snapshot has its own copy of the module beside it.
set_property(TARGET baton APPEND PROPERTY BUILD_RPATH $ORIGIN)
