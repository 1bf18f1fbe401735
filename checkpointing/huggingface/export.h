#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpointing/stored_model.h"
#include <baton/config.h>

namespace baton {

struct ExportedTokenizer {
  std::string json;
  std::string config_json;
  std::optional<int64_t> begin_of_text;
  std::optional<int64_t> end_of_text;
};

// Writes a folder that transformers loads, a tensor at a time, and returns the architecture's name there.
// Throws InputError, naming the settings in the way, if transformers has no architecture with this maths, and
// also for a weight that is not finite in `precision`. `out` may hold other files, which are left alone. An
// earlier export there is replaced if it had the same `run_id` (empty: the model is of no known run), or if
// `is_export_of` the model; any other is refused.
std::string export_model(const StoredModel& model, const std::string& run_id,
                         const std::optional<ExportedTokenizer>& tokenizer, Precision precision,
                         const std::filesystem::path& out, const Notify& notify,
                         int64_t shard_bytes = 5'000'000'000);

}  // namespace baton
