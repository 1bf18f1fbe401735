baton_test(jinja_test SOURCES template_test.cpp PRIVATE baton_jinja)
