#pragma once

#include <baton/config.h>

#include <filesystem>
#include <map>
#include <string>

#include "checkpointing/stored_model.h"

namespace baton {

// Writes a folder that transformers loads, one tensor at a time, and returns the name of the model's class
// there. An adapter is merged into the weights. Throws InputError if no architecture of transformers computes
// what the model does, or if a weight is not finite in `precision`. `tokenizer_files` are those of
// `Tokenizer::files()`, or none; config.json takes its token ids from the generation_config.json among them.
//
// Files in `out` that no export wrote are left alone. An earlier export there is replaced only if it had the
// same `run_id`, or if `is_export_of` says that it can be made again. `run_id` is empty for a model that
// comes from no known run.
std::string export_model(const StoredModel& model, const WeightShapesOf& shapes_of, const std::string& run_id,
                         const std::map<std::string, std::string>& tokenizer_files, Precision precision,
                         const std::filesystem::path& out, const Notify& notify,
                         int64_t shard_bytes = 5'000'000'000);

}  // namespace baton
