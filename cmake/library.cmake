# baton::baton, the target that programs link, and the only headers that they see.

set(public_headers
  configs/config.h configs/model_config.h configs/optimizer_config.h
  layers/layer.h layers/peers.h layers/spec.h
  layers/adapter/lazy_layer.h layers/adapter/loss.h layers/adapter/module.h
  engine/step_result.h
  launcher/library/baton.h launcher/library/pipeline_engine.h launcher/library/session.h)

# They are copied into one folder, baton/, so that none can be mistaken for a program's own layers/ or configs/.
set(public_include_dir ${PROJECT_BINARY_DIR}/include)
foreach(header IN LISTS public_headers)
  file(READ ${header} text)
  foreach(other IN LISTS public_headers)
    cmake_path(GET other FILENAME name)
    string(REPLACE "#include \"${other}\"" "#include <baton/${name}>" text "${text}")
  endforeach()
  if(text MATCHES "#include (\"[^\"]*\"|<(fmt|nlohmann)/[^>]*>)")
    message(FATAL_ERROR "${header} is a public header, and cannot include ${CMAKE_MATCH_1}.")
  endif()
  cmake_path(GET header FILENAME name)
  file(CONFIGURE OUTPUT ${public_include_dir}/baton/${name} CONTENT "@text@" @ONLY)
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${public_headers})

add_library(baton_api INTERFACE)
add_library(baton::baton ALIAS baton_api)
set_target_properties(baton_api PROPERTIES EXPORT_NAME baton)
target_include_directories(baton_api INTERFACE $<BUILD_INTERFACE:${public_include_dir}>)
target_compile_features(baton_api INTERFACE cxx_std_20)
target_link_libraries(baton_api INTERFACE $<LINK_ONLY:baton_launcher> torch)
