#pragma once

#include "engine/model.h"
#include "launcher/cli/command_line.h"
#include "launcher/runtime/sources.h"

namespace baton {

// A command's MODEL, with its tokenizer, and a config under which each rank runs a replica of it.
struct ModelForInference {
  StoredModel stored;
  Config config;
  std::shared_ptr<const Tokenizer> tokenizer;
};

inline constexpr Option kTokenizerOption{"tokenizer", "T",
                                         "A tokenizer.json or a model (default: the model's own)"};
inline constexpr Option kDeviceOption{"device", "D",
                                      "auto, cpu or cuda (default: auto, a GPU if there is one)"};

DeviceChoice device_option(Job& job, const Arguments& arguments);

ModelForInference open_for_inference(Job& job, const Arguments& arguments);

// Loads the weights, in fp32, for micro-batches of `rows` samples.
std::unique_ptr<Model> load_for_inference(Job& job, ModelForInference& opened, int64_t rows);

}  // namespace baton
