#pragma once

#include <baton/config.h>
#include <baton/spec.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace baton {

struct Layout {
  Config config;  // The user's, with this layout and a resolved batch.
  double step_seconds = 0;
  double bubble_fraction = 0;
  int64_t peak_bytes = 0;                 // Of the fullest rank.
  std::vector<std::string> overrides;     // "key=value": with `--set`, they turn the user's config into this.
  std::vector<std::string> changes_bits;  // The keys among them on which the bits depend.
};

struct SearchResult {
  int64_t ranks = 0;
  int64_t device_memory = 0;
  // Fastest first: up to 10 that fit, no two with the same stages, tensor size and schedule.
  std::vector<Layout> ranked;
  std::optional<Layout> closest;  // The smallest, if none fits.
};

// The model's layers for a config whose batch is resolved. Their costs are floating-point operations.
using MakeSpecs = std::function<std::vector<LayerSpec>(const Config&)>;

inline constexpr int64_t kUsualNodeRanks = 8;

// Tries stages, tensor and expert sizes, schedules, chunks, partitions, recomputation, ZeRO, offload and
// micro-batch sizes, keeping the global batch. `config.batch` is as the user stated it, and the precision is
// settled. A `device_memory` of 0 is unlimited. Tensor groups stay inside nodes of `node_ranks`.
SearchResult search_layouts(const Config& config, const MakeSpecs& make_specs, int64_t ranks,
                            int64_t device_memory, int64_t node_ranks = kUsualNodeRanks);

// The first of the layouts that `search_layouts` ranks, found with much less work; none if none fits. Past
// the `deadline` it settles for the fastest so far, and throws Error if there is none yet.
std::optional<Layout> fastest_layout(const Config& config, const MakeSpecs& make_specs, int64_t ranks,
                                     int64_t device_memory, std::chrono::steady_clock::time_point deadline);

// The overrides that turn `user` into `found`, whose batch is resolved for `ranks`.
std::vector<std::string> layout_flags(const Config& user, const Config& found, int64_t ranks);

}  // namespace baton
