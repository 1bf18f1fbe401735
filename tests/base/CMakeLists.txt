baton_test(base_test
  SOURCES checksum_test.cpp files_test.cpp json_check_test.cpp secrets_test.cpp text_decoder_test.cpp
  PRIVATE baton_base PkgConfig::xxhash)
