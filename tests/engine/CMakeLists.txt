baton_test(engine_test SOURCES audit_vote_test.cpp exact_sum_test.cpp optim_test.cpp spikes_test.cpp run/corrections_test.cpp
  PRIVATE baton_engine_core baton_plan)
baton_test(optimizer_test TORCH SOURCES bit_sum_test.cpp bucket_collectives_test.cpp optimizer_test.cpp PRIVATE baton_engine baton_kernel_checks)
