baton_test(engine_test SOURCES monitor_test.cpp optim_test.cpp PRIVATE baton_engine_core baton_plan)
