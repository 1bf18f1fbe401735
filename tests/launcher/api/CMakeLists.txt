# One program for all ranks, which uses only the public headers. tests/e2e/test_library.py runs it.
add_executable(library_test library_test.cpp)
target_link_libraries(library_test PRIVATE baton::baton GTest::gtest MPI::MPI_CXX)
target_compile_options(library_test PRIVATE -O0 -Wall -Wextra -Wshadow)
set_target_properties(library_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# For the linter. The tests build the examples against an installed Baton.
add_subdirectory(${PROJECT_SOURCE_DIR}/examples/library examples EXCLUDE_FROM_ALL)
