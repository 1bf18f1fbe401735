# How every target of Baton is declared.

# Applies the project's include root and warnings. With TORCH, also LibTorch and its precompiled header.
function(baton_configure target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "TORCH" "" "SOURCES;PUBLIC;PRIVATE")
  target_sources(${target} PRIVATE ${arg_SOURCES})
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  # Without contraction an expression rounds the same way wherever it is inlined or vectorised.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
  target_link_libraries(${target} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(arg_TORCH)
    target_link_libraries(${target} PUBLIC torch fmt::fmt)
    if(BATON_TORCH_HEADERS) # Ahead of any other LibTorch's, which the other libraries' prefix may hold.
      target_include_directories(${target} SYSTEM BEFORE PRIVATE ${BATON_TORCH_HEADERS})
    endif()
    if(NOT target STREQUAL baton_pch)
      target_precompile_headers(${target} REUSE_FROM baton_pch)
    endif()
  endif()
endfunction()

# baton_library(NAME [TORCH] SOURCES ... [PUBLIC libraries...] [PRIVATE libraries...])
function(baton_library name)
  add_library(${name} STATIC)
  baton_configure(${name} ${ARGN})
endfunction()

# baton_embed(TARGET FILE...): lets the target include each text file as a string literal, from "NAME.inc".
function(baton_embed target)
  foreach(file IN LISTS ARGN)
    cmake_path(GET file FILENAME name)
    file(READ ${file} text)
    file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# baton_test(NAME [TORCH] SOURCES ... PRIVATE libraries...): a GoogleTest program, run whole by CTest.
function(baton_test name)
  add_executable(${name})
  baton_configure(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE baton_test_support)
  if(NOT "TORCH" IN_LIST ARGN) # The precompiled header only suits the flags that it was made with.
    target_compile_options(${name} PRIVATE -O0) # Tests spend their time in the libraries.
  endif()
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/pch.cpp CONTENT "")
baton_library(baton_pch TORCH SOURCES ${PROJECT_BINARY_DIR}/pch.cpp)
target_precompile_headers(baton_pch PRIVATE <ATen/core/Tensor.h> <ATen/TensorOperators.h> <fmt/format.h> <filesystem>)
