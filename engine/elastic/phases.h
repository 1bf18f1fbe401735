#pragma once

// Where a model's layers go as more of them freeze.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/plan/placement.h"

namespace baton {

// How far into the model, in blocks.
struct Depths {
  int64_t frozen = 0;
  int64_t cached = 0;  // Of the frozen, those that no longer run because the cache has their output.

  bool operator==(const Depths&) const = default;
};

// The layers that make up the first `blocks` blocks and whatever precedes them; none for 0 blocks.
int layers_through(std::span<const LayerSpec> specs, int64_t blocks);

// How many of the first `blocks` have an output that can be cached. The count stops at a block with experts,
// because a token's routing depends on the other tokens of its micro-batch, and at a block whose output is
// not of the embedding's shape.
int64_t cacheable_blocks(std::span<const LayerSpec> specs, int64_t blocks);

// What the cache holds for one sample.
int64_t cached_sample_bytes(const Config& config, std::span<const LayerSpec> specs);

// The specs with the work and memory that remain. A weight that a frozen layer uses is frozen everywhere.
std::vector<LayerSpec> freeze_specs(std::vector<LayerSpec> specs, Depths depths);

// The layouts of one job. Each follows from the depths alone, so a job that resumes finds its own.
class Phases {
 public:
  // The arguments are `make_plan`'s, and so are the errors: the starting layout is the config's own.
  Phases(Config config, std::vector<LayerSpec> specs, int64_t ranks, int64_t device_memory = 0);

  // The shortest pipeline whose fullest rank needs no more memory than that of the starting layout.
  Placement place(Depths depths) const;

  // What `make_plan` has to say about the layout that the run ends in, and what holds the replicas back.
  void explain(const Notify& notify) const;

  const std::vector<LayerSpec>& specs() const { return specs_; }
  int64_t blocks() const { return blocks_; }
  int64_t most_frozen() const { return config_.freeze.alpha > 0 ? blocks_ : config_.freeze.layers; }

 private:
  // The stage counts that make no more than `replicas` of the ranks, ascending, up to the starting one.
  std::vector<int64_t> stage_counts(int64_t replicas) const;
  Config with_stages(int64_t stages) const;
  Config with_cut_of(const Plan& plan) const;
  Plan plan(const Config& config, std::span<const LayerSpec> specs, const Notify& notify) const;

  Config config_;
  std::vector<LayerSpec> specs_;
  int64_t ranks_;
  int64_t blocks_;
  int64_t memory_limit_;  // The device's at first, and then the starting layout's if that is less.
  Plan start_;
  std::vector<std::string> start_notices_;
};

}  // namespace baton
