# The parts that need no tensors. The rest is compiled into baton_engine.
baton_library(baton_elastic
  SOURCES cache_policy.cpp phase_report.cpp phases.cpp rules.cpp sample_store.cpp scratch_file.cpp
  PUBLIC baton_plan
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::xxhash)
