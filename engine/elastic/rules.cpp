#include "engine/elastic/rules.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"

namespace baton {
namespace {

// Rounds up a share of some blocks, but not for the error in an alpha such as 0.3333334. A share is never 0.
int64_t share_of_blocks(double share, int64_t blocks) {
  const auto count = static_cast<int64_t>(std::ceil((share - 1e-6) * static_cast<double>(blocks)));
  return std::min(std::max<int64_t>(count, 1), blocks);
}

// The least of 0 to `end` - 1 that satisfies a condition which stays true from there on, or else `end`.
template <typename Condition>
int64_t first_where(int64_t end, Condition holds) {
  int64_t begin = 0;
  while (begin < end) {
    const int64_t middle = begin + (end - begin) / 2;
    if (holds(middle)) {
      end = middle;
    } else {
      begin = middle + 1;
    }
  }
  return end;
}

}  // namespace

int64_t block_count(std::span<const LayerSpec> specs) {
  return specs.empty() ? 0 : std::ranges::max_element(specs, {}, &LayerSpec::block)->block + 1;
}

int64_t scheduled_blocks(const FreezeConfig& freeze, int64_t blocks, int64_t intervals) {
  if (freeze.alpha == 0 || intervals == 0) return freeze.layers;
  const double live = std::pow(1 - freeze.alpha, static_cast<double>(intervals));
  return freeze.layers + share_of_blocks(1 - live, blocks - freeze.layers);
}

std::optional<int64_t> intervals_to_exceed(const FreezeConfig& freeze, int64_t blocks, int64_t frozen) {
  constexpr int64_t kNever = int64_t{1} << 50;
  const int64_t found =
      first_where(kNever, [&](int64_t count) { return scheduled_blocks(freeze, blocks, count) > frozen; });
  return found < kNever ? std::optional(found) : std::nullopt;
}

int64_t FreezeRules::intervals(const RunState& state, int64_t steps) const {
  return freeze_.interval > 0 ? (state.step + steps) / freeze_.interval
                              : (state.samples_consumed + steps * batch_) / epoch_;
}

FreezeRules::Verdict FreezeRules::decide(const RunState& state) const {
  const int64_t frozen = std::max(state.frozen_blocks, freeze_.layers);
  const int64_t scheduled = std::max(frozen, scheduled_blocks(freeze_, blocks_, intervals(state)));
  if (freeze_.rule == FreezeRule::Schedule || frozen == blocks_) return {scheduled};

  const std::vector<double>& norms = state.block_gradient_norms;
  if (std::ssize(norms) != blocks_) return {frozen};  // No finite step since the last decision.
  if (intervals(state) == intervals(state, -1)) return {frozen, norms};
  const int64_t calmest = std::min_element(norms.begin() + frozen, norms.end()) - norms.begin();
  return {std::min({calmest + 1, frozen + share_of_blocks(freeze_.alpha, blocks_ - frozen), scheduled})};
}

std::vector<double> FreezeRules::add_norms(const RunState& state, std::span<const LayerSpec> specs,
                                           std::span<const double> layer_squares) const {
  if (freeze_.rule != FreezeRule::GradientNorm) return {};
  std::vector<double> squares(blocks_);
  for (size_t layer = 0; layer < specs.size(); ++layer) {
    if (specs[layer].block >= 0) squares[specs[layer].block] += layer_squares[layer];
  }
  std::vector<double> norms = state.block_gradient_norms;
  norms.resize(blocks_);
  for (int64_t block = 0; block < blocks_; ++block) norms[block] += std::sqrt(squares[block]);
  return norms;
}

int64_t FreezeRules::frozen_steps(const RunState& state, int64_t last_step) const {
  const int64_t left = last_step - state.step;
  if (state.frozen_blocks > 0) return left;
  return left - first_where(left, [&](int64_t steps) {
           return scheduled_blocks(freeze_, blocks_, intervals(state, steps)) > 0;
         });
}

void FreezeRules::require_no_thaw(const RunState& saved, const std::string& output_dir) const {
  if (freeze_.alpha > 0 || freeze_.layers >= saved.frozen_blocks) return;
  throw InputError(
      "the run in {0} has frozen {1} and dropped their optimizer state, so they cannot train again in it. "
      "Set freeze.layers to {2} or more; or, to thaw them, set init_from to \"{0}\" and choose another "
      "output_dir.",
      output_dir, plural(saved.frozen_blocks, "block"), saved.frozen_blocks);
}

}  // namespace baton
