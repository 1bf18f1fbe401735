# A process's life as a rank. It needs no LibTorch.
baton_library(baton_job
  SOURCES control_groups.cpp diagnosis.cpp job.cpp launchers.cpp machine.cpp mpirun.cpp signals.cpp watchdog.cpp
  PUBLIC baton_engine_core)

# The library, on which the commands are built.
baton_library(baton_launcher TORCH
  SOURCES
    cards.cpp device.cpp kernel_choice.cpp memory_advice.cpp origin.cpp placement.cpp sources.cpp
    tokenizers.cpp version.cpp
    library/batches.cpp library/call.cpp library/checkpoints.cpp library/description.cpp
    library/first_weights.cpp library/pipeline_engine.cpp library/readout.cpp library/session.cpp
    library/step_log.cpp
  PUBLIC baton_job baton_engine baton_adapter baton_kernel_checks)

add_executable(baton)
baton_configure(baton TORCH
  SOURCES
    command_line.cpp loaded_model.cpp main.cpp summary.cpp bench/baseline.cpp bench/benchmark.cpp
    commands/bench.cpp commands/init.cpp commands/inspect.cpp commands/export.cpp commands/plan.cpp
    commands/prepare.cpp commands/tokenize.cpp commands/eval.cpp commands/generate.cpp commands/train.cpp
    commands/report.cpp commands/selftest.cpp selftest/findings.cpp selftest/same_bits.cpp selftest/transports.cpp
  PRIVATE baton_launcher baton_report cxxopts::cxxopts nlohmann_json::nlohmann_json)
set_target_properties(baton PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

set_source_files_properties(command_line.cpp PROPERTIES COMPILE_DEFINITIONS CXXOPTS_NO_REGEX)
if(BATON_CUDA)
  set(variant ", CUDA ${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR}")
endif()
set_source_files_properties(version.cpp PROPERTIES
  COMPILE_DEFINITIONS "BATON_BUILD_NAME=\"${PROJECT_VERSION} (LibTorch ${Torch_VERSION}${variant})\"")
