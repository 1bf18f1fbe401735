baton_test(engine_test SOURCES optim_test.cpp PRIVATE baton_engine_core baton_plan)
