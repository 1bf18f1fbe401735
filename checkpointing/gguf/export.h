#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "checkpointing/gguf/tensor_type.h"
#include "checkpointing/gguf/vocabulary.h"
#include "checkpointing/stored_model.h"

namespace baton::gguf {

// Writes a file that llama.cpp runs, one tensor at a time, and returns the name of the model's architecture
// there. Throws InputError, before it writes anything, if llama.cpp would compute the model or the tokenizer
// differently, or if `out` holds something that would be lost. Also throws it if a weight is not finite in
// `type`. `run_id` is empty for a model that comes from no known run.
std::string_view export_model(const StoredModel& model, const WeightShapesOf& shapes_of,
                              const std::string& run_id, const ExportedTokenizer& tokenizer, TensorType type,
                              const std::filesystem::path& out, const Notify& notify);

}  // namespace baton::gguf
