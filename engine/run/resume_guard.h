#pragma once

// Decides whether a job may go on with the run that is in its folder. Refusals are InputError.

#include <baton/config.h>

#include <functional>
#include <string>
#include <string_view>

#include "checkpointing/manifest.h"

namespace baton {

// Whether the user's files or flags give a key, rather than leave it to its default.
using States = std::function<bool(std::string_view key)>;

// How messages name the run that a job goes on with, and how the job could start a new one instead.
struct RunName {
  RunName(const Config& config, bool branches)
      : folder(branches ? config.checkpoint.resume_from : config.output_dir),
        to_start_anew(branches ? "remove checkpoint.resume_from" : "choose another output_dir") {}

  std::string folder;
  std::string_view to_start_anew;
};

// A checkpoint with its config, beside the job that is about to go on from it.
struct Resumption {
  const Config& earlier;
  const Manifest& saved;
  const Config& config;
  const Manifest& current;  // What this job's checkpoints will hold, apart from their state and files.
  States states;

  // What the present data's fingerprint was under the rules of the checkpoint's format, if they differ.
  std::string former_data_fingerprint;

  bool has_text = true;  // Otherwise the data is all ids, and the tokenizer only goes into the checkpoints.
  bool has_examples = false;  // Among the training data.
  bool branches = false;      // The checkpoint is another run's.

  RunName name() const { return {config, branches}; }
};

// The sizes of a vocabulary and of experts follow from other keys, by rules that were once wrong. Stored
// weights cannot change their shape, so a run keeps any such size that its config does not state.
void keep_derived_sizes(Config& config, const Config& earlier, const Manifest& saved, const States& states,
                        const Notify& notify);

void require_same_model(const Config& earlier, const Config& config, bool branches = false);

// Refuses other data, another tokenizer, and an optimizer that needs state which was not saved. Then it
// reports corrected rules and every other change, the most important first.
void check_resume(const Resumption& run, const Notify& notify);

}  // namespace baton
