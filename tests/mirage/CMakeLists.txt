# The product's own objects, with a GPU that is not there: build/tests/mirage/baton.
add_executable(baton_on_mirage $<TARGET_OBJECTS:baton>)
baton_configure(baton_on_mirage TORCH
  SOURCES accelerator.cpp memory.cpp operators.cpp streams.cpp
  PRIVATE $<TARGET_PROPERTY:baton,LINK_LIBRARIES>)
set_target_properties(baton_on_mirage PROPERTIES OUTPUT_NAME baton ENABLE_EXPORTS ON) # For names in stack traces.
