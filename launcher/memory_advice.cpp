#include "launcher/memory_advice.h"

#include <fmt/ranges.h>

#include "configs/units.h"
#include "engine/elastic/phases.h"
#include "engine/plan/search.h"
#include "layers/gpt.h"

namespace baton {
namespace {

// The share of a limit that a suggested layout may fill. Fragmentation and the libraries need the rest.
constexpr double kSafeShare = 0.9;

// How many times as many ranks it may suggest.
constexpr int kMostGrowth = 8;

std::string suggest_layout(const Config& config, const std::shared_ptr<const Kernels>& kernels, int ranks,
                           int64_t limit) {
  const auto make_specs = [&](const Config& tried) {
    return freeze_specs(gpt_specs(tried, kernels), {tried.freeze.layers});
  };
  for (int tried = ranks; tried <= kMostGrowth * ranks; tried *= 2) {
    const SearchResult result = search_layouts(config, make_specs, tried, limit);
    if (result.ranked.empty()) continue;
    const Layout& best = result.ranked.front();
    return fmt::format("{} needs {}: --set train_batch_size={} --set {}",
                       tried == ranks ? "This layout" : fmt::format("On {} ranks, this layout", tried),
                       format_bytes(best.peak_bytes), best.config.batch.global,
                       fmt::join(best.overrides, " --set "));
  }
  return fmt::format(
      "No layout of up to {} ranks fits in {}; shorten model.seq_length or use larger devices.",
      kMostGrowth * ranks, format_bytes(limit));
}

}  // namespace

Job::MemoryAdvice memory_advice(const Config& config, const Plan& plan,
                                std::shared_ptr<const Kernels> kernels, int ranks, int64_t capacity) {
  return [=, kernels = std::move(kernels)](int rank) {
    const std::string expected = fmt::format(
        "The plan expected {} of tensors on rank {}{}.",
        format_bytes(plan.memory[plan.position_of(rank).stage].peak()), rank,
        capacity > 0 ? fmt::format(", and {} was free at the start", format_bytes(capacity)) : "");
    if (config.model.num_layers == 0) return expected + " That leaves out what modules compute.";
    // If the plan did fit on paper, then something else holds memory, and a layout must be smaller than it.
    const int64_t failed = capacity > 0 ? std::min(capacity, plan.peak_bytes()) : plan.peak_bytes();
    try {
      const auto limit = static_cast<int64_t>(kSafeShare * static_cast<double>(failed));
      return expected + " " + suggest_layout(config, kernels, ranks, limit);
    } catch (const std::exception&) {  // The search needs memory too.
      return expected + " `baton plan --search --device-memory SIZE` finds a layout that needs less.";
    }
  };
}

}  // namespace baton
