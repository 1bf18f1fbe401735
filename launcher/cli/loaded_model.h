#pragma once

#include "engine/model.h"
#include "launcher/cli/command_line.h"
#include "launcher/runtime/sources.h"

namespace baton {

// A command's MODEL, with its tokenizer and the config that it will run under. By default each rank runs a
// whole replica in fp32. A command may set another layout or precision in the config before it loads the
// model.
struct ModelForInference {
  StoredModel stored;
  Config config;
  std::shared_ptr<const Tokenizer> tokenizer;
};

inline constexpr Option kTokenizerOption{"tokenizer", "T",
                                         "A tokenizer.json or a model (default: the model's own)"};
inline constexpr Option kBaseOption{"base", "MODEL", "A copy of an adapter's base model, if that has moved"};
inline constexpr std::string_view kUnusedBase =
    "--base has no effect, because no adapter here has a base model to look for";
inline constexpr Option kDeviceOption{"device", "D",
                                      "auto, cpu or cuda (default: auto, a GPU if there is one)"};

// How a run has read its records and made its samples. Its template and added tokens are in its tokenizer.
DataConfig data_rules_of(const StoredModel& model);

DeviceChoice device_option(Job& job, const Arguments& arguments);

// The command's MODEL with its weights, and with the base of --base if it is an adapter.
StoredModel fetch_operand(Job& job, const Arguments& arguments);

ModelForInference open_for_inference(Job& job, const Arguments& arguments);

// Opens the device, builds the model and loads its weights, for micro-batches of `rows` samples.
std::unique_ptr<Model> load_for_inference(Job& job, ModelForInference& opened, int64_t rows);

}  // namespace baton
