file(GLOB presets presets/*.json)
list(SORT presets COMPARE NATURAL)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS presets ${presets})
set(preset_rows "")
foreach(preset IN LISTS presets)
  cmake_path(GET preset STEM LAST_ONLY name)
  file(READ ${preset} json)
  string(APPEND preset_rows "{\"${name}\", R\"json(${json})json\"},\n")
endforeach()
file(CONFIGURE OUTPUT presets.inc CONTENT "@preset_rows@" @ONLY)

file(GLOB models CONFIGURE_DEPENDS models/*.cpp)

baton_library(baton_configs
  SOURCES
    changes.cpp layout.cpp lora.cpp merging.cpp names.cpp optimizer_config.cpp presets.cpp reference.cpp
    resolve.cpp settings.cpp typing.cpp
    dialects/deepspeed.cpp dialects/deepspeed_keys.cpp dialects/dialect.cpp dialects/early_neox.cpp
    dialects/neox.cpp dialects/neox_data.cpp dialects/neox_experts.cpp dialects/neox_keys.cpp
    dialects/neox_model.cpp dialects/neox_tokenizer.cpp
    keys/field_reading.cpp keys/field_writing.cpp keys/keys.cpp keys/layout_keys.cpp keys/model_keys.cpp
    keys/lora_keys.cpp keys/model_rules.cpp keys/optimizer_keys.cpp keys/run_keys.cpp keys/run_rules.cpp
    ${models}
    reading/document.cpp reading/setting.cpp reading/setting_tree.cpp reading/text.cpp
    reading/unknown_keys.cpp reading/yaml.cpp
  PUBLIC baton_base
  PRIVATE nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)
target_include_directories(baton_configs PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(baton_configs PRIVATE -O1) # It runs once, for milliseconds, and builds sooner so.
set_target_properties(baton_configs PROPERTIES UNITY_BUILD OFF) # Its files give their own tables the same names.
