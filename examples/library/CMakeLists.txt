# A project of its own: copy this folder anywhere. It uses an installed Baton, or with -DBATON_GIT_URL=... fetches
# and builds one.
cmake_minimum_required(VERSION 3.25)
project(BatonExamples LANGUAGES CXX)

if(BATON_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(Baton GIT_REPOSITORY ${BATON_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(Baton)
elseif(NOT TARGET baton::baton)
  find_package(Baton REQUIRED)
endif()

foreach(example mlp custom_layer)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE baton::baton)
endforeach()
