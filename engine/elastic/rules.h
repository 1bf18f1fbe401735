#pragma once

// How many blocks are frozen, and from when. The embedding freezes with the first of them.

#include <baton/config.h>
#include <baton/spec.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "checkpointing/manifest.h"

namespace baton {

int64_t block_count(std::span<const LayerSpec> specs);

// PipeTransformer's schedule: of the blocks that start live, all but (1 - alpha)^intervals, rounded up.
int64_t scheduled_blocks(const FreezeConfig& freeze, int64_t blocks, int64_t intervals);

// The fewest intervals after which the schedule has more than `frozen` blocks, if it ever does.
std::optional<int64_t> intervals_to_exceed(const FreezeConfig& freeze, int64_t blocks, int64_t frozen);

// The rule of one run. It reads only a RunState, so a resumed run decides as an unbroken one would.
class FreezeRules {
 public:
  // The part of a RunState that the rule changes.
  struct Verdict {
    int64_t frozen_blocks = 0;
    std::vector<double> block_gradient_norms;
  };

  // `epoch` is in samples.
  FreezeRules(const Config& config, int64_t blocks, int64_t epoch)
      : freeze_(config.freeze), blocks_(blocks), epoch_(epoch), batch_(config.batch.global) {}

  // What the step after `state` runs with. Deciding again on the result changes nothing.
  Verdict decide(const RunState& state) const;

  // The state's norms with one more step's added, given each layer's sum of squared gradients.
  std::vector<double> add_norms(const RunState& state, std::span<const LayerSpec> specs,
                                std::span<const double> layer_squares) const;

  // How many of the steps from `state` to `last_step` have frozen blocks, at most.
  int64_t frozen_steps(const RunState& state, int64_t last_step) const;

  // Refuses to resume a run that has frozen blocks which this config would never freeze.
  void require_no_thaw(const RunState& saved, const std::string& output_dir) const;

 private:
  // Those that have ended `steps` after `state`.
  int64_t intervals(const RunState& state, int64_t steps = 0) const;

  FreezeConfig freeze_;
  int64_t blocks_;
  int64_t epoch_;
  int64_t batch_;
};

}  // namespace baton
