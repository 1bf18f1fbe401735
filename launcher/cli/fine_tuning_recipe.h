#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "launcher/cli/command_line.h"

namespace baton {

// A config that fine-tunes the model of --from on --data, with sizes and a rate that suit the two. It lacks
// `output_dir`, and what depends on the machine. All ranks call it together.
struct FineTuningRecipe {
  nlohmann::ordered_json config;
  ModelConfig base;  // With the vocabulary that the run will have.
};
FineTuningRecipe fine_tuning_recipe(Job& job, const Arguments& arguments);

}  // namespace baton
