# What records a job's steps. The console and the log's writer are part of baton_engine_core.
baton_library(baton_monitors
  SOURCES
    breakdown.cpp job_log.cpp log_reader.cpp trace_file.cpp
    writers/csv.cpp writers/folder.cpp writers/tensorboard.cpp writers/wandb.cpp writers/writer_threads.cpp
  PUBLIC baton_engine_core
  PRIVATE baton_data simdjson::simdjson)
baton_embed(baton_monitors writers/wandb_bridge.py)
