baton_test(engine_test SOURCES optim_test.cpp run/corrections_test.cpp PRIVATE baton_engine_core baton_plan)
baton_test(optimizer_test TORCH SOURCES optimizer_test.cpp PRIVATE baton_engine baton_kernel_checks)
