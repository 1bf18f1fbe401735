baton_library(baton_launcher TORCH
  SOURCES
    batches.cpp call.cpp checkpoints.cpp description.cpp initial_weights.cpp pipeline_engine.cpp readout.cpp
    session.cpp step_log.cpp
  PUBLIC baton_runtime baton_modules)

# The target that programs link. They see the headers in include/ and no others.
add_library(baton_api INTERFACE)
add_library(baton::baton ALIAS baton_api)
set_target_properties(baton_api PROPERTIES EXPORT_NAME baton)
target_include_directories(baton_api INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(baton_api INTERFACE cxx_std_20)
target_link_libraries(baton_api INTERFACE $<LINK_ONLY:baton_launcher> torch)
