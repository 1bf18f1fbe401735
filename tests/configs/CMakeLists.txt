baton_test(configs_test
  SOURCES dialects_test.cpp keys_test.cpp rates_test.cpp reading.cpp resolve_test.cpp settings_test.cpp
  PRIVATE baton_configs)
target_compile_definitions(configs_test PRIVATE BATON_DOCS="${PROJECT_SOURCE_DIR}/docs")
