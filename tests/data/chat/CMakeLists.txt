baton_test(chat_test SOURCES chat_template_test.cpp PRIVATE baton_chat Threads::Threads)
baton_embed(chat_test ../jinja/language.txt)

add_executable(render_template)
baton_configure(render_template SOURCES render_template.cpp PRIVATE baton_chat baton_jinja)
target_compile_options(render_template PRIVATE -O0)
set_target_properties(render_template PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
