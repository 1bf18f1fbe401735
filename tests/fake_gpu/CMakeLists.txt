# The product's own objects, with a GPU that is not there: build/tests/fake_gpu/baton.
add_executable(baton_on_fake_gpu $<TARGET_OBJECTS:baton>)
baton_configure(baton_on_fake_gpu TORCH
  SOURCES accelerator.cpp memory.cpp operators.cpp streams.cpp
  PRIVATE $<TARGET_PROPERTY:baton,LINK_LIBRARIES>)
set_target_properties(baton_on_fake_gpu PROPERTIES OUTPUT_NAME baton ENABLE_EXPORTS ON) # For names in stack traces.
