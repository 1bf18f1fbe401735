add_subdirectory(chat)
add_subdirectory(jinja)
add_subdirectory(net)
add_subdirectory(tokenizers)

baton_library(baton_data
  SOURCES blend_state.cpp corpus.cpp encode.cpp order.cpp prepare.cpp remote.cpp samples.cpp selection.cpp
          source_kind.cpp sources.cpp token_file.cpp token_stream.cpp vocabulary.cpp
          chunk_encoder.cpp dataset.cpp packed_samples.cpp packing.cpp sample_source.cpp stream_samples.cpp
          records/chat_format.cpp records/example_encoder.cpp records/messages.cpp records/prompts.cpp records/record.cpp
          cache/cache.cpp cache/content.cpp mapped_tokens.cpp
          formats/chunks.cpp formats/file_name.cpp formats/foreign.cpp formats/gzip_stream.cpp formats/jsonl.cpp
          formats/megatron_index.cpp formats/text_stream.cpp formats/tfrecord.cpp formats/unpack.cpp
          formats/zstd_stream.cpp io/mapped_file.cpp
          formats/csv.cpp formats/csv_heading.cpp formats/csv_row.cpp formats/field_names.cpp formats/json_values.cpp
          formats/table.cpp formats/token_shard.cpp
          dataset_card.cpp hub_dataset.cpp saved_dataset.cpp source_file.cpp splits.cpp
          records/choices.cpp text_bytes.cpp
  PUBLIC baton_chat baton_configs baton_net baton_tokenizers
  PRIVATE LibArchive::LibArchive PkgConfig::zstd simdjson::simdjson
          Threads::Threads ZLIB::ZLIB nlohmann_json::nlohmann_json
          yaml-cpp::yaml-cpp ${CMAKE_DL_LIBS})
