#pragma once

#include <baton/config.h>

#include <filesystem>
#include <optional>
#include <string>

#include "checkpointing/stored_model.h"

namespace baton {

struct ExportedTokenizer {
  std::string json;
  std::string config_json;
  std::optional<int64_t> begin_of_text;
  std::optional<int64_t> end_of_text;
};

// Writes a folder that transformers loads, one tensor at a time, and returns the name of the model's class
// there. Throws InputError if no architecture of transformers computes what the model does, or if a weight is
// not finite in `precision`.
//
// Files in `out` that no export wrote are left alone. An earlier export there is replaced only if it had the
// same `run_id`, or if `is_export_of` says that it can be made again. `run_id` is empty for a model that
// comes from no known run.
std::string export_model(const StoredModel& model, const WeightShapesOf& shapes_of, const std::string& run_id,
                         const std::optional<ExportedTokenizer>& tokenizer, Precision precision,
                         const std::filesystem::path& out, const Notify& notify,
                         int64_t shard_bytes = 5'000'000'000);

}  // namespace baton
