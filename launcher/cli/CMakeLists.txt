add_executable(baton)
baton_configure(baton TORCH
  SOURCES
    command_line.cpp data_options.cpp fine_tuning_recipe.cpp generation.cpp line_reader.cpp loaded_model.cpp main.cpp
    resume.cpp sample_view.cpp summary.cpp bench/baseline.cpp bench/benchmark.cpp bench/measure_hardware.cpp
    bench/measure_link.cpp commands/chat.cpp
    commands/bench.cpp commands/init.cpp commands/inspect.cpp commands/export.cpp commands/plan.cpp
    commands/prepare.cpp commands/tokenize.cpp commands/eval.cpp commands/generate.cpp commands/train.cpp
    commands/report.cpp commands/selftest.cpp selftest/findings.cpp selftest/same_bits.cpp selftest/transports.cpp
    commands/verify.cpp verify/cause.cpp verify/range.cpp verify/record.cpp verify/replay.cpp
    verify/replay_config.cpp verify/scratch_folder.cpp commands/launch.cpp run_directory.cpp step_samples.cpp
  PRIVATE baton_launcher baton_report baton_supervisor cxxopts::cxxopts nlohmann_json::nlohmann_json PkgConfig::libedit)
set_target_properties(baton PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_DEFINITIONS CXXOPTS_NO_REGEX)
