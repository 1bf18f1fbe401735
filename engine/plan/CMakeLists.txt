baton_library(baton_plan
  SOURCES
    bucket.cpp cut.cpp drawing.cpp hardware_file.cpp hardware_rates.cpp json.cpp layer_times.cpp links.cpp
    memory.cpp model_sizes.cpp muon_matrices.cpp node_traffic.cpp parameter_groups.cpp partition.cpp
    placement.cpp plan.cpp reduction_schedule.cpp replay.cpp report.cpp report_format.cpp rounds.cpp search.cpp
    search_flags.cpp search_report.cpp search_space.cpp step_time.cpp table.cpp timing.cpp traffic.cpp
    trials.cpp work.cpp
  PUBLIC baton_configs baton_parameter_shard baton_schedule
  PRIVATE nlohmann_json::nlohmann_json)
