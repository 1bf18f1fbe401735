baton_test(data_test
  SOURCES blend_state_test.cpp containers_test.cpp examples_test.cpp fixture.cpp formats_test.cpp samples_test.cpp
          selection_test.cpp shards_test.cpp sources_test.cpp splits_test.cpp tokens_test.cpp choices_test.cpp
  PRIVATE baton_data baton_loopback_server LibArchive::LibArchive)
