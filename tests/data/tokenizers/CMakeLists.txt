baton_test(tokenizers_test SOURCES encode_test.cpp fit_test.cpp load_test.cpp PRIVATE baton_tokenizers)
