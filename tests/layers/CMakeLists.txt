baton_test(layers_test TORCH
  SOURCES divided_test.cpp harness.cpp memory_test.cpp model_test.cpp portable_test.cpp random_test.cpp reference.cpp
          threads.cpp
  PRIVATE baton_layers)
