baton_test(base_test SOURCES secrets_test.cpp PRIVATE baton_configs)
