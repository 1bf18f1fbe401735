baton_test(launcher_test SOURCES control_groups_test.cpp diagnosis_test.cpp PRIVATE baton_job)
