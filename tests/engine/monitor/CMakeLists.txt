baton_test(monitors_test SOURCES log_test.cpp monitors_test.cpp PRIVATE baton_monitors)
