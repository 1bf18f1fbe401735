baton_library(baton_plan
  SOURCES bucket.cpp cut.cpp drawing.cpp json.cpp memory.cpp partition.cpp placement.cpp plan.cpp report.cpp search.cpp timing.cpp
  PUBLIC baton_configs baton_portion baton_schedule
  PRIVATE nlohmann_json::nlohmann_json)
