baton_library(baton_checkpointing
  SOURCES
    checksum.cpp files.cpp floats.cpp json.cpp
    safetensors.cpp safetensors_header.cpp safetensors_reader.cpp
    checkpoint_tensors.cpp manifest.cpp run_lock.cpp store.cpp stored_model.cpp weights.cpp
    export.cpp export_folder.cpp export_source.cpp
    hf_architectures.cpp hf_config.cpp hf_import.cpp hf_shards.cpp
  PUBLIC baton_configs
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::xxhash)
