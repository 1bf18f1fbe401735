#pragma once

#include <baton/config.h>

#include <filesystem>
#include <map>
#include <string>

#include "checkpointing/stored_model.h"

namespace baton {

// Writes a model's adapter as a folder that `peft` loads onto its base. The arguments, and what may be
// replaced, are as for `export_model`. Throws InputError if the model has no adapter.
void export_peft(const StoredModel& model, const WeightShapesOf& shapes_of, const std::string& run_id,
                 const std::map<std::string, std::string>& tokenizer_files, Precision precision,
                 const std::filesystem::path& out, const Notify& notify);

}  // namespace baton
