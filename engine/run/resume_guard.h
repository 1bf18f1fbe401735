#pragma once

// Decides whether a job may go on with the run that is in its folder. Refusals are InputError.

#include <string>

#include "checkpointing/manifest.h"
#include "configs/config.h"

namespace baton {

// A checkpoint with its config, beside the job that is about to go on from it.
struct Resumption {
  const Config& earlier;
  const Manifest& saved;
  const Config& config;
  const Manifest& current;  // What this job's checkpoints will hold, apart from their state and files.

  // What the present data's fingerprint was under the rules of the checkpoint's format, if they differ.
  std::string former_data_fingerprint;
};

void require_same_model(const Config& earlier, const Config& config);

// Refuses other data, another tokenizer and an optimizer that needs other state. Then tells of corrected
// rules and of every other change, the weightiest first.
void check_resume(const Resumption& run, const Notify& notify);

}  // namespace baton
