#pragma once

#include <baton/optimizer_config.h>

#include <cstdint>

namespace baton {

// What a scheduler sets for one update.
struct Rates {
  double lr = 0;
  double beta1 = 0;
  double beta2 = 0;
};

// For the `update`th update, from 1; skipped steps do not count. These are DeepSpeed's and GPT-NeoX's
// values to the step, which is why the warm-ups hold their first value for two updates.
Rates rates_at(const SchedulerConfig& stated, const OptimizerConfig& optimizer, int64_t update,
               int64_t run_length);

}  // namespace baton
