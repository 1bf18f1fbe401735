baton_library(baton_plan
  SOURCES
    bucket.cpp cut.cpp drawing.cpp inventory.cpp json.cpp memory.cpp partition.cpp placement.cpp plan.cpp
    replay.cpp report.cpp search.cpp search_flags.cpp table.cpp timing.cpp traffic.cpp trials.cpp
  PUBLIC baton_configs baton_portion baton_schedule
  PRIVATE nlohmann_json::nlohmann_json)
