baton_test(tokenizers_test SOURCES encode_test.cpp fit_test.cpp load_test.cpp settings_test.cpp trainer_test.cpp
           PRIVATE baton_tokenizers)

add_executable(trace_tokenizer)
baton_configure(trace_tokenizer SOURCES trace_tokenizer.cpp PRIVATE baton_tokenizers nlohmann_json::nlohmann_json)
target_compile_options(trace_tokenizer PRIVATE -O0)
set_target_properties(trace_tokenizer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
